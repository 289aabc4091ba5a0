// The endpoints of one worker: it finds the one that a caller means, and connects new ones.
#pragma once

#include <map>
#include <memory>
#include <string_view>

#include "core/wireup/address.hpp"
#include "core/wireup/context_state.hpp"
#include "core/wireup/dial_queue.hpp"
#include "core/wireup/worker_bond.hpp"
#include "core/wireup/worker_endpoint.hpp"
#include "transports/platform.hpp"

namespace keel::detail {

class Acceptor;

/// The endpoints that are connecting to one listener. Only so many dial at a time.
/// Thousands at once would overflow the listener's backlog and its
/// limit on pending connections, and each that is dropped costs a time-out and a new start.
struct ConnectQueue {
  static constexpr std::size_t most_under_way = 128;

  std::size_t under_way = 0;
  std::size_t applied =
      0;  // these have left `under_way`, and wait for a deferred listener's program
  List<Connector> waiting;
  /// Counts the progress of all its connectors. While that grows, the listener is not silent.
  std::uint64_t progress = 0;
};

/// By "host:port".
using ConnectQueues = std::map<std::string, ConnectQueue>;

[[nodiscard]] Error too_many_endpoints();
/// Checks a greeting, or the reply to one. `what` names it in the error.
[[nodiscard]] std::optional<Error> check_greeting(ConstBytes bytes, std::string_view what);

/// Its public fields are for the connectors, the acceptor and the endpoints, which it owns.
class Wireup : NonMovable {
 public:
  Wireup(Runtime& its_runtime, Platform& its_platform, ProgressLoop& its_loop,
         SharedState& its_shared, const Identity& its_identity, ContextState& its_context);
  ~Wireup();

  /// The endpoint of `target` if it has one. It never connects.
  [[nodiscard]] WorkerEndpoint* find(Target target) const noexcept {
    if (target.peer() == Peer::none) return endpoints.find(target.endpoint());
    const AddressTable::Entry* entry = address_table.find(target.peer());
    WorkerEndpoint* current = entry == nullptr ? nullptr : entry->remote->current;
    return current != nullptr && !current->is_released() ? current : nullptr;
  }
  /// The same, but it connects a peer that has no endpoint. If null, ask `why_unresolved`.
  [[nodiscard]] WorkerEndpoint* resolve(Target target) {
    WorkerEndpoint* endpoint = find(target);
    return endpoint != nullptr ? endpoint : connect(target.peer());
  }
  [[nodiscard]] bool is_in_table(Target target) const noexcept {
    return address_table.find(target.peer()) != nullptr;
  }
  [[nodiscard]] Status why_unresolved(Target target) const;
  [[nodiscard]] Error explain_unresolved(Target target) const;

  Result<Peer> insert(ConstBytes address);
  Status remove(Peer peer);
  Result<Endpoint> connect(ConstBytes address, const ConnectOptions& options);
  Result<Endpoint> connect(std::string_view host_port, const ConnectOptions& options);
  /// A new endpoint that is connecting; null if the worker has 2^24 already.
  [[nodiscard]] WorkerEndpoint* create_endpoint();
  /// Closes the listeners and ends every endpoint.
  void abort();

  Runtime& runtime;
  Platform& platform;
  ProgressLoop& loop;
  SharedState& shared;
  const Identity identity;
  ContextState& context;
  BondCommons bond_commons{runtime, platform, loop};
  std::array<DialQueue, dial_kind_count> dial_queues{
      DialQueue(platform, runtime.config.pending_connections, DialKind::first),
      DialQueue(platform, runtime.config.pending_connections, DialKind::retry),
      DialQueue(platform, runtime.config.pending_connections, DialKind::background)};
  BondTable bonds;
  AddressTable address_table;
  ConnectQueues connect_queues;
  /// The route of each open endpoint that has connected to a listener, by that listener's worker.
  std::map<std::pair<Token, Endpoint>, Route> listener_routes;
  IdMap<WorkerEndpoint, Endpoint> endpoints;
  TrafficCounts past_traffic;  // of the endpoints that have been freed
  std::shared_ptr<DisconnectHandler> disconnect_handler;
  std::unique_ptr<Acceptor> acceptor;

 private:
  WorkerEndpoint* connect(Peer peer);
  WorkerEndpoint* connect(const UnpackedAddress& address, ConstBytes later = {});
  void update_routes(const UnpackedAddress& address) noexcept;
  void start_keepalive() noexcept;
  void on_keepalive_tick();

  std::uint64_t last_epoch_ = 0;
  Timer keepalive_;
};

}  // namespace keel::detail
