// Takes incoming lanes, at the worker's address and at its listeners, and makes them endpoints.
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
#include "core/wireup/context_state.hpp"
#include "core/wireup/handshake.hpp"
#include "core/wireup/pending_pool.hpp"

namespace keel::detail {

class Connector;
class Wireup;
class WorkerBond;
class WorkerEndpoint;
struct RemoteWorker;

class Acceptor : NonMovable {
 public:
  Acceptor(Wireup& wireup, std::uint32_t salt);

  /// Opens the worker's own sockets on the first call. Each call gives the present locators.
  Result<Address> address();
  Result<Address> short_address();

  Result<Listener> listen(std::string_view host_port, AcceptHandler handler,
                          const ListenOptions& options);
  Result<std::uint16_t> port(Listener id) const;
  Status close(Listener id);
  void close_all();

  // The answers to the client of a deferred listener, in admission.cpp.
  Result<Endpoint> accept(ConnectionRequest request, ConstBytes reply);
  Status reject(ConnectionRequest request, std::string_view reason);

  /// Before each tick of the progress timeout, discounts the silence that is not a client's.
  void excuse_silence() noexcept;

  /// Makes this side's offer for a bond on `lane`, and appends its paths to `paths`.
  [[nodiscard]] BondOffer offer_bond(const Lane& lane, Bytes& paths);

  /// An endpoint with that worker has opened, so its REQUESTs up to `peer_epoch` are stale.
  void note_opened(const Token& incarnation, std::uint64_t peer_epoch) noexcept;
  /// Decides again, in the next poll, on that worker's parked REQUEST if there is one.
  void resume_parked(const Token& incarnation) noexcept { note_opened(incarnation, 0); }
  [[nodiscard]] std::size_t pending_count() const noexcept { return pending_.size(); }

 private:
  class PendingConnection;
  using PendingByWorker = std::multimap<Token, PendingConnection*>;

  /// A listener with no port, for one client that the program has accepted.
  struct Ticket {
    Token client;
    Endpoint endpoint;
    int lanes = 0;  // on which that client is shaking hands
    /// When that client has last sent a packet, or by when it will have tested a second lane.
    TimePoint busy_until{};
  };

  struct ListenerImpl {
    explicit ListenerImpl(Listener own_id) noexcept : id(own_id) {}

    Listener id;
    std::unique_ptr<Port> port;
    std::unique_ptr<RetirableValue<AcceptHandler>> handler;
    Token secret{};
    Bytes better_locators;  // of the transports that are preferred to the port's
    bool is_deferred = false;
    std::optional<Ticket> ticket;
  };

  [[nodiscard]] ListenerImpl* find_open(Listener id) const noexcept;
  Result<PendingConnection*> adopt(WaitingClient& client, Listener listener);
  Result<std::vector<Locator>> serve(const Transport* stop_at);
  void on_lane(std::unique_ptr<Lane> lane, const Transport& transport, Listener listener) noexcept;

  Wireup& wireup_;
  IdMap<ListenerImpl, Listener> listeners_;
  PendingPool<PendingConnection> pending_;
  PendingByWorker by_worker_;  // those that have come by address, by the client's incarnation
  HandshakeTimeLimit time_limit_;
};

/// An incoming lane that has no endpoint yet. It carries out the actions of `ServerHandshake`.
class Acceptor::PendingConnection final : public HandshakeLane, public ListHook<PendingConnection> {
 public:
  PendingConnection(Acceptor& acceptor, std::unique_ptr<Lane>&& incoming,
                    const Transport& transport, Listener listener) noexcept;
  ~PendingConnection() override;

  void start_time_limit() noexcept;
  /// Notes that REQUESTs up to `epoch` are stale. A parked one is decided again in the next poll.
  void note_opened(std::uint64_t epoch) noexcept;
  /// Sends the ADMIT on a lane that has been adopted. It accepts if the lane's listener is a
  /// ticket.
  void answer(const WaitingClient& client, ConstBytes text);
  /// Tells the client to try again, if the lane takes that at once, and drops the lane.
  void evict() noexcept;
  /// Closes the lane and leaves the pool. It takes a step for `event` unless the handshake is done.
  void drop(ServerHandshake::Event event = ServerHandshake::Event::lost) noexcept;

  EvictionClass eviction_class = EvictionClass::unproven;

 private:
  using State = ServerHandshake::State;
  using Event = ServerHandshake::Event;

  void on_frame(ConstBytes frame) override { on_packet(frame, Event::request); }
  void on_upgrade_frame(ConstBytes frame) override;
  void on_writable() override;
  void on_failure(const Error& error) override;
  void on_upgrade_tested(const std::optional<Error>& error) override;

  template <void (PendingConnection::*callback)()>
  void start_timer(Duration delay) noexcept;
  void on_time_limit();
  void on_refusal_tick();
  void retry() { fire(Event::retry); }
  void on_packet(ConstBytes frame, Event if_request) noexcept;
  /// Takes one step, and carries its action out. If that runs out of memory, it refuses the client.
  void fire(Event event, ConstBytes frame = {}) noexcept;
  void act(ServerHandshake::Action action, ConstBytes frame);
  void on_hello(ConstBytes frame);
  void on_offer(ConstBytes frame);
  void on_request(ConstBytes frame);
  void admit_to_listener(ConstBytes greeting);
  void decide();
  [[nodiscard]] bool is_stale(const RemoteWorker* remote) const;
  [[nodiscard]] Connector& own_connector() const;
  void park() noexcept;
  void accept(WorkerEndpoint& endpoint) noexcept;
  void refuse(Refusal reason) noexcept;
  void await_refusal_sent() noexcept;
  void turn_away(std::optional<Refusal> reason) noexcept;
  void challenge(const ListenerImpl* listener);
  void write_accept(const WorkerEndpoint& endpoint, std::uint64_t budget_bytes) noexcept;

  void deliver_early(ConstBytes frame);

  // In admission.cpp.
  void on_application(ConstBytes frame);
  void hold_ticket(Ticket& ticket) noexcept;
  void release_ticket() noexcept;
  void note_ticket_progress(Duration busy_for) noexcept;
  void admit_by_ticket(ListenerImpl& listener);

  // In server_bonds.cpp.
  [[nodiscard]] bool is_joining() const noexcept { return transcript.hello.bond != Token{}; }
  [[nodiscard]] bool allows_bond() const;
  void on_join_hello();
  void on_join(ConstBytes frame);
  void prepare_bond(ConstBytes paths);
  [[nodiscard]] bool try_repeat_accept();
  void end_sign_of_life() noexcept;

  Acceptor& acceptor_;
  Wireup& wireup_;
  const Transport& transport_;
  Listener listener_;
  State state_ = State::awaits_hello;
  std::optional<PendingByWorker::iterator> place_by_worker_;
  Timer timer_;
  Duration time_limit_{};
  int refusal_ticks_ = 0;
  std::string why_declined_;  // the upgrade
  Token secret_{};
  ConnectRequest request_;
  // It is kept here because a late REQUEST can outlive the endpoint that has made it stale.
  std::uint64_t opened_epoch_ = 0;
  // These go to the endpoint. They are made beforehand, so that accepting cannot run out of memory.
  Bytes accept_packet_;
  std::string transport_reason_;
  std::unique_ptr<WorkerBond> bond_;
  BondOffer own_offer_;
  bool is_sign_of_life_ = false;      // for the bond that it is joining
  Listener ticket_ = Listener::none;  // among whose `lanes` it counts
  bool is_claimed_ = false;           // an endpoint has claimed early data while it was parked
  bool is_behind_ours_ = false;       // it is parked because this worker's own REQUEST has won
};

}  // namespace keel::detail
