// Who takes part in a workload: workers, their endpoints, and what may excuse a failure among them.
#pragma once

#include <deque>
#include <initializer_list>
#include <map>
#include <string>
#include <vector>

#include "sim/simulation.hpp"

namespace keel::detail::sim {

struct Actor;

/// What the workload knows of one endpoint.
struct EndpointRecord {
  Actor* owner = nullptr;
  Endpoint endpoint = Endpoint::none;
  HostId remote_host = 0;
  Actor* remote_actor = nullptr;        // once known
  EndpointRecord* remote_ep = nullptr;  // the other side's, once a message has shown it
  bool needs_close = false;
  bool closed_in_order = false;           // with `ok` or `no_handler`
  Status close_status = Status::pending;  // of the first graceful close that ended in order
  std::uint64_t forced_tick = 0;          // of a forced close that has succeeded
  bool is_to_listener = false;            // known on the dialling side at least; no `Peer` names it
  bool is_remote_host_known = true;
  int disconnects = 0;
  TimePoint close_asked_at = never;
  TimePoint ended_at = never;

  [[nodiscard]] bool close_asked() const noexcept { return close_asked_at != never; }
  [[nodiscard]] std::optional<HostId> known_remote_host() const noexcept {
    return is_remote_host_known ? std::optional(remote_host) : std::nullopt;
  }
  [[nodiscard]] bool gone() const noexcept { return close_asked() || disconnects != 0; }
};

/// An entry of an address table.
struct PeerEntry {
  Peer peer;
  Actor* actor;
};

/// One incarnation of a worker.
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

  /// Whether it has had the time to report something that happened at `when`.
  [[nodiscard]] bool has_had_time(TimePoint when) const;
  /// The tie of `endpoint`, which is made if it is new.
  EndpointRecord& ep(Endpoint endpoint, std::optional<HostId> remote_host);

  /// Makes a call on the worker, in which its allocations may fail.
  template <class Call>
  auto try_call(Call body) const {
    const HeapScope charged(process == nullptr ? nullptr : &process->heap());
    return body(worker());
  }
  /// The same. A call that is refused for lack of memory must have had no effect, so it is made
  /// again with enough memory, and the checks find out if it then counts twice.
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

/// Whom an operation is for.
struct TargetRef {
  Target target{};
  EndpointRecord* ep = nullptr;  // for an endpoint
  Actor* peer_actor = nullptr;   // for a peer

  /// Sets `ep` to the endpoint that a peer has now, if any.
  void resolve(Actor& actor);
  [[nodiscard]] std::optional<HostId> remote_host() const;
};

/// The errors that each host may see in its dealings with each other one, given the faults and
/// give-ups so far.
class AllowedErrors {
 public:
  static constexpr std::size_t max_hosts = 8;

  explicit AllowedErrors(const Network& network) : network_(network) {}

  void clear() noexcept { entries_.clear(); }
  /// From now on. With no `remote`, in all its dealings.
  void allow(HostId host, std::optional<HostId> remote, std::initializer_list<Status> statuses);
  /// The same for those who deal with `remote`.
  void allow_others(HostId remote, std::initializer_list<Status> statuses);
  /// Something has broken their connections. With no `other`, all those of `one`.
  void broken(HostId one, std::optional<HostId> other);
  /// `host` closes an endpoint. With no `remote`, it may lead to anybody.
  void closing(HostId host, std::optional<HostId> remote);
  /// `host` gives an endpoint up at that time.
  void aborting(HostId host, std::optional<HostId> remote, TimePoint when);
  [[nodiscard]] bool allows(HostId host, std::optional<HostId> remote, Status status,
                            TimePoint when) const;

 private:
  struct Entry {
    std::optional<HostId> host;
    std::optional<HostId> remote;
    Status status;
    TimePoint since;
  };

  const Network& network_;
  std::vector<Entry> entries_;
};

[[nodiscard]] std::string host_name(HostId host);
/// The host that a text such as `EndpointInfo::remote` names, if any.
[[nodiscard]] std::optional<HostId> host_in(std::string_view text);

}  // namespace keel::detail::sim
