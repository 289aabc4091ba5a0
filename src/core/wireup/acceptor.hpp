// The server's side of the handshake: the worker's address, its listeners, and who gets in.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "base/id_map.hpp"
#include "core/wireup/address.hpp"
#include "core/wireup/handshake.hpp"
#include "core/wireup/handshake_time_limit.hpp"
#include "core/wireup/pending_pool.hpp"

namespace keel::detail {

class WorkerImpl;
struct EndpointImpl;
struct RemoteWorker;

class Acceptor : NonMovable {
 public:
  Acceptor(WorkerImpl& worker, std::uint32_t salt);
  ~Acceptor();

  /// Opens the worker's own sockets on the first call. Each call gives the present locators.
  Result<Address> address();
  Result<Address> short_address();

  Result<Listener> listen(std::string_view host_port, AcceptHandler handler,
                          const ListenOptions& options);
  Result<std::uint16_t> port(Listener id) const;
  Status close(Listener id);
  void close_all();

  /// That worker's endpoint with this epoch is open, so its requests up to there are withdrawn.
  void note_opened(const Token& incarnation, std::uint64_t peer_epoch) noexcept;
  /// Decides again, in the next poll, on a request of that worker's that waits for an endpoint.
  void resume_parked(const Token& incarnation) noexcept;
  [[nodiscard]] std::size_t pending_count() const noexcept { return pending_.size(); }

 private:
  class PendingConnection;
  using PendingByWorker = std::multimap<Token, PendingConnection*>;

  struct ListenerImpl {
    explicit ListenerImpl(Listener own_id) : id(own_id) {}

    Listener id;
    std::unique_ptr<Port> port;
    std::unique_ptr<RetirableValue<AcceptHandler>> handler;
    Token secret{};
    Bytes better_locators;
  };

  Result<std::vector<Locator>> serve(const Transport* stop_at);
  template <class Call>
  void refuse_if_out_of_memory(PendingConnection& pending, Call call) noexcept;
  void on_lane(std::unique_ptr<Lane> lane, const Transport& transport, Listener listener) noexcept;
  void on_timer(PendingConnection& pending) noexcept;
  void on_hello(PendingConnection& pending, ConstBytes frame);
  void on_upgrade(PendingConnection& pending, const Upgrade& offer, ConstBytes card);
  void on_request(PendingConnection& pending, ConstBytes frame);
  void admit_client(PendingConnection& pending, const ListenerImpl& listener, ConstBytes greeting);
  void admit_worker(PendingConnection& pending);
  [[nodiscard]] bool is_stale(const PendingConnection& pending, const RemoteWorker* remote);
  void park(PendingConnection& pending) noexcept;
  void accept(PendingConnection& pending, EndpointImpl& endpoint) noexcept;
  void refuse(PendingConnection& pending, Refusal reason) noexcept;
  void turn_away(PendingConnection& pending, std::optional<Refusal> reason) noexcept;
  void evict(PendingConnection& pending) noexcept;
  void drop(PendingConnection& pending) noexcept;

  WorkerImpl& worker_;
  IdMap<ListenerImpl, Listener> listeners_;
  PendingPool<PendingConnection> pending_;
  PendingByWorker by_worker_;  // those that have come by address, by their incarnations
  HandshakeTimeLimit time_limit_;
};

}  // namespace keel::detail
