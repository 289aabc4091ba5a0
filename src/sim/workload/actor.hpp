// The workers of a run, which are called actors, and what the run knows of their endpoints.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "sim/simulation.hpp"

namespace keel::detail::sim {

struct Actor;

[[nodiscard]] std::string host_name(HostId host);
/// The host that a text such as `EndpointInfo::remote` names, if any.
[[nodiscard]] std::optional<HostId> host_in(std::string_view text);

struct EndpointRecord {
  Actor* owner = nullptr;
  Endpoint endpoint = Endpoint::none;
  HostId remote_host = 0;
  Actor* remote_actor = nullptr;  // null until it is known
  // Null until a message has revealed them. The two differ only if one of them has ended in its
  // handshake, after its early data had been claimed.
  EndpointRecord* sends_to = nullptr;
  EndpointRecord* receives_from = nullptr;
  bool needs_close = false;
  /// The status of the first graceful close that ended with `ok` or `no_handler`.
  Status close_status = Status::pending;
  std::uint64_t forced_tick = 0;  // when a successful forced close was posted
  bool is_to_listener = false;    // made through a listener, so no `Peer` names it
  bool is_remote_host_known = true;
  bool is_held = false;    // `connect` has given its handle
  bool is_client = false;  // of a listener
  int disconnects = 0;
  TimePoint close_asked_at = never;
  TimePoint ended_at = never;

  [[nodiscard]] bool closed_in_order() const noexcept { return close_status != Status::pending; }
  [[nodiscard]] bool close_asked() const noexcept { return close_asked_at != never; }
  [[nodiscard]] std::optional<HostId> known_remote_host() const noexcept {
    return is_remote_host_known ? std::optional(remote_host) : std::nullopt;
  }
  [[nodiscard]] bool gone() const noexcept { return close_asked() || disconnects != 0; }
};

/// An entry of a worker's address table.
struct PeerEntry {
  Peer peer;
  Actor* actor;
};

/// One incarnation of a worker. A restart on the same host makes a new actor.
struct Actor {
  Node* node = nullptr;
  Process* process = nullptr;  // null from the moment that its worker is being destroyed
  Address address{};
  std::map<Endpoint, EndpointRecord> endpoints{};
  std::vector<PeerEntry> peers{};
  bool first_on_host = true;

  [[nodiscard]] Worker& worker() const noexcept { return node->worker; }
  [[nodiscard]] HostId host() const noexcept { return node->host; }
  [[nodiscard]] bool alive() const noexcept { return process != nullptr && !process->crashed(); }
  [[nodiscard]] bool can_run() const noexcept { return alive() && !process->paused(); }
  [[nodiscard]] std::string name() const { return host_name(host()); }

  /// True if the worker has had enough time to report an event that happened at `when`.
  [[nodiscard]] bool has_had_time(TimePoint when) const;
  /// Finds or creates the record of `endpoint`.
  EndpointRecord& ep(Endpoint endpoint, std::optional<HostId> remote_host);

  /// Calls `body` with the worker. Allocations in the call may fail.
  template <class Call>
  auto try_call(Call body) const {
    const HeapScope charged(process == nullptr ? nullptr : &process->heap());
    return body(worker());
  }
  /// Like `try_call`, but repeats a call that was refused for lack of memory, this time with
  /// enough. A refused call must have no effect; if it had one, the checks see the operation twice.
  template <class Call>
  auto call(Call body) const {
    const std::uint64_t failures = failed_allocations();
    auto result = try_call(body);
    const bool is_refused = status_of(result) == Status::limit_reached;
    if (is_refused && failed_allocations() != failures) return body(worker());
    return result;
  }
  [[nodiscard]] std::uint64_t failed_allocations() const noexcept {
    return process == nullptr ? 0 : process->heap().failures();
  }

 private:
  static Status status_of(Status status) { return status; }
  static Status status_of(const auto& result) { return result.status(); }
};

/// The target of an operation, or the source of a receive.
struct TargetRef {
  Target target{};
  EndpointRecord* ep = nullptr;  // set if the target is an endpoint
  Actor* peer_actor = nullptr;   // set if the target is a `Peer`

  /// If the target is a `Peer` that has an endpoint now, sets `ep` to that endpoint.
  void resolve(Actor& actor);
  [[nodiscard]] std::optional<HostId> remote_host() const;
};

}  // namespace keel::detail::sim
