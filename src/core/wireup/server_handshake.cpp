// The server's side of the handshake on one lane: it checks the client, and finds its endpoint.
#include "core/wireup/acceptor.hpp"
#include "core/wireup/connector.hpp"
#include "core/wireup/reconnect.hpp"

namespace keel::detail {
namespace {

// How long a busy lane gets to take a REFUSE. It is counted in ticks, so that a time in which this
// worker does not call `progress` uses up one tick at most.
constexpr std::chrono::milliseconds refusal_tick{250};
constexpr int most_refusal_ticks = 4;

std::string_view why_turned_away(std::optional<Refusal> reason) {
  if (reason == Refusal::version) return "it speaks another wire version";
  if (reason == Refusal::wrong_worker) return "it asks for another worker";
  if (reason == Refusal::wrong_key) return "it does not have the key";
  if (reason == Refusal::try_again)
    return "see the settings handshake_timeout and pending_connections";
  return "it does not follow Keel's handshake";
}

}  // namespace

Acceptor::PendingConnection::PendingConnection(Acceptor& acceptor, std::unique_ptr<Lane>&& incoming,
                                               const Transport& transport,
                                               Listener listener) noexcept
    : HandshakeLane(std::move(incoming)),
      acceptor_(acceptor),
      wireup_(acceptor.wireup_),
      transport_(transport),
      listener_(listener) {}

Acceptor::PendingConnection::~PendingConnection() = default;

template <void (Acceptor::PendingConnection::*callback)()>
void Acceptor::PendingConnection::start_timer(Duration delay) noexcept {
  timer_.start<callback>(wireup_.platform.timers(), after(wireup_.platform.now(), delay), *this);
}

void Acceptor::PendingConnection::start_time_limit() noexcept {
  time_limit_ = acceptor_.time_limit_.at(wireup_.platform.now());
  start_timer<&PendingConnection::on_time_limit>(time_limit_);
}

void Acceptor::PendingConnection::on_time_limit() {
  acceptor_.time_limit_.note_expiry(time_limit_, wireup_.platform.now());
  turn_away(Refusal::try_again);
}

void Acceptor::PendingConnection::note_opened(std::uint64_t epoch) noexcept {
  opened_epoch_ = std::max(opened_epoch_, epoch);
  if (state_ == State::parked) start_timer<&PendingConnection::retry>({});
}

void Acceptor::PendingConnection::on_writable() {
  HandshakeLane::on_writable();
  if (state_ == State::refusing && !has_unsent()) drop(Event::refusal_sent);
}

// A client that has found a better route just closes the lane, so that is not counted or logged.
void Acceptor::PendingConnection::on_failure(const Error& error) {
  error.status == Status::protocol_error ? turn_away(std::nullopt) : drop();
}

// If the second lane merely does not work, the client sends its REQUEST on the first.
void Acceptor::PendingConnection::on_upgrade_tested(const std::optional<Error>& error) {
  if (error && error->status == Status::protocol_error) turn_away(std::nullopt);
}

void Acceptor::PendingConnection::on_upgrade_frame(ConstBytes frame) {
  switch_to_upgrade();
  on_packet(frame, Event::upgraded_request);
}

void Acceptor::PendingConnection::on_packet(ConstBytes frame, Event if_request) noexcept {
  const auto type = frame.empty() ? PacketType{} : static_cast<PacketType>(frame.front());
  Event event = Event::other_packet;
  if (type == PacketType::hello) event = Event::hello;
  if (type == PacketType::upgrade) event = Event::offer;
  if (type == PacketType::apply) event = Event::application;
  if (type == PacketType::early) event = Event::early;
  if (type == (is_joining() ? PacketType::join : PacketType::request)) event = if_request;
  if (Machine<ServerHandshake>::find(state_, event) == nullptr) event = Event::other_packet;
  if (Machine<ServerHandshake>::find(state_, event) == nullptr) return turn_away(std::nullopt);
  note_ticket_progress(event == Event::offer ? wireup_.runtime.config.peer_timeout : Duration());
  fire(event, frame);
}

void Acceptor::PendingConnection::fire(Event event, ConstBytes frame) noexcept {
  const auto action = wireup_.runtime.step<ServerHandshake>(state_, event, request_.epoch);
  if (try_allocating([&] { act(action, frame); })) return;
  ++wireup_.runtime.counters.accepts_refused;
  refuse(Refusal::full);
}

void Acceptor::PendingConnection::act(ServerHandshake::Action action, ConstBytes frame) {
  using Action = ServerHandshake::Action;
  switch (action) {
    case Action::none:
      return;
    case Action::challenge:
      return on_hello(frame);
    case Action::answer_offer:
      return on_offer(frame);
    case Action::check_lane_and_request:
      if ((transcript.challenge.flags & Challenge::introduction_only) != 0) {
        return turn_away(std::nullopt);
      }
      close_upgrade();
      [[fallthrough]];
    case Action::check_request:
      return is_joining() ? on_join(frame) : on_request(frame);
    case Action::check_application:
      return on_application(frame);
    case Action::deliver_early:
      return deliver_early(frame);
    case Action::drop:
      return drop();
    case Action::decide:
      return decide();
    case Action::create_endpoint: {
      WorkerEndpoint* endpoint = wireup_.create_endpoint();
      if (endpoint == nullptr) return refuse(Refusal::full);
      endpoint->prepare_or_release([&] { endpoint->attach(transcript.hello.client); });
      return accept(*endpoint);
    }
    case Action::drain_ours_and_park:
      own_connector().endpoint().drain_and_end();
      [[fallthrough]];
    case Action::park:
    case Action::park_behind_ours:
      is_behind_ours_ = action == Action::park_behind_ours;
      return park();
    case Action::withdraw_ours_and_accept:
      own_connector().withdraw();
      return accept(own_connector().endpoint());
  }
}

void Acceptor::PendingConnection::on_hello(ConstBytes frame) {
  Hello& hello = transcript.hello;
  constexpr std::size_t stable_bytes = 8;  // type, version and magic, in every version
  if (frame.size() < stable_bytes) return turn_away(std::nullopt);
  copy_bytes(writable_bytes_of(hello).data(), frame.data(), std::min(frame.size(), sizeof hello));
  if (hello.type != PacketType::hello || hello.magic != Hello::keel) {
    return turn_away(std::nullopt);
  }
  if (hello.version != wire_version) return turn_away(Refusal::version);
  if (frame.size() != sizeof hello) return turn_away(std::nullopt);
  if (is_joining()) return on_join_hello();

  const bool is_on_port = listener_ != Listener::none;
  const bool is_by_port_transport = &transport_ == &wireup_.platform.port_transport();
  // A HELLO may name a listener only on a better transport. On the worker's own port, that would
  // give access to a listener which is bound to fewer interfaces.
  if (!is_on_port && !is_by_port_transport) listener_ = Listener{hello.listener_id};
  const bool names_us = hello.server == wireup_.identity.incarnation;
  // A client that has the worker's address may use a listener's port for that too.
  if (names_us && hello.listener_id == 0) listener_ = Listener::none;
  ListenerImpl* listener = acceptor_.listeners_.find(listener_);
  const bool is_meant = is_on_port && hello.server == Token{}
                            ? hello.listener_id == 0
                            : names_us && Listener{hello.listener_id} == listener_;
  if (!is_meant || (listener == nullptr && listener_ != Listener::none)) {
    return turn_away(Refusal::wrong_worker);
  }

  secret_ = listener == nullptr ? wireup_.identity.secret : listener->secret;
  if (listener == nullptr) place_by_worker_ = acceptor_.by_worker_.emplace(hello.client, this);
  // A client that knows the secret has no time limit, since its program may be computing.
  if (same_secret(hello.proof, transcript.hello_proof(secret_))) {
    timer_.stop();
    acceptor_.pending_.move(*this, EvictionClass::proven);
    if (listener != nullptr && listener->ticket) hold_ticket(*listener->ticket);
  }
  challenge(listener);
}

void Acceptor::PendingConnection::challenge(const ListenerImpl* listener) {
  const bool is_by_port_transport = &transport_ == &wireup_.platform.port_transport();
  Transport* upgrade = is_by_port_transport ? wireup_.platform.upgrade_transport() : nullptr;
  const bool may_upgrade = upgrade != nullptr && !upgrade->why_unavailable();
  const int flags =
      (transport_.capabilities().carries_messages ? 0 : Challenge::introduction_only) |
      (may_upgrade ? Challenge::has_rdma : 0) | (allows_bond() ? Challenge::has_bonds : 0) |
      (listener != nullptr && listener->is_deferred ? Challenge::is_deferred : 0);
  transcript.challenge = {.flags = static_cast<std::uint8_t>(flags),
                          .server = wireup_.identity.incarnation,
                          .nonce = wireup_.platform.random_value<Token>(),
                          .listener_id = static_cast<std::uint64_t>(listener_)};
  send(transcript.challenge,
       listener == nullptr ? ConstBytes() : ConstBytes(listener->better_locators));
}

// Only a client that knows the secret gets a QP.
void Acceptor::PendingConnection::on_offer(ConstBytes frame) {
  Upgrade offer;
  ConstBytes qp_address;
  if (!read_upgrade(frame, offer, qp_address) || offer.kind != Upgrade::Kind::offer ||
      (transcript.challenge.flags & (Challenge::has_rdma | Challenge::is_deferred)) !=
          Challenge::has_rdma) {
    return turn_away(std::nullopt);
  }
  if (!same_secret(offer.proof, transcript.proof(secret_, offer, qp_address))) {
    return turn_away(Refusal::wrong_key);
  }
  // A client that has moved to the second lane would not hear of an eviction on the first.
  acceptor_.pending_.move(*this, EvictionClass::reserved);
  end_sign_of_life();  // the test of the path waits for no program
  auto answered = wireup_.platform.upgrade_transport()->answer_upgrade(
      lane().remote(), qp_address, is_joining() ? offer.port : 0);
  if (answered) {
    return send_qp_address(secret_, {.kind = Upgrade::Kind::answer}, std::move(answered).value());
  }
  warn_of_upgrade_limit(wireup_.runtime.config, answered.error());
  why_declined_ = answered.error().message;
  const bool is_limit = answered.error().status == Status::limit_reached;
  send_upgrade(secret_, {.kind = is_limit ? Upgrade::Kind::exhausted : Upgrade::Kind::declined},
               std::as_bytes(std::span(why_declined_)));
}

void Acceptor::PendingConnection::on_request(ConstBytes frame) {
  Reader reader(frame);
  const BondOffer& offer = request_.bond;
  if (!reader.read(request_) || offer.paths_bytes > BondOffer::most_paths_bytes ||
      reader.rest().size() - offer.paths_bytes > max_greeting_bytes ||
      (offer.is_wanted != 0 && !allows_bond()) ||
      (transcript.challenge.flags & Challenge::is_deferred) != 0 ||
      (request_.is_early != 0 && !transport_.capabilities().has_early_data)) {
    return turn_away(std::nullopt);
  }
  if (request_.is_early != 0) transcript.challenge = {};
  const Bytes tail(reader.rest().begin(), reader.rest().end());
  if (!same_secret(request_.proof, transcript.proof(secret_, request_, tail))) {
    return turn_away(Refusal::wrong_key);
  }
  accept_packet_.resize(sizeof(Accept));
  if (offer.is_wanted != 0) prepare_bond(ConstBytes(tail).first(offer.paths_bytes));
  transport_reason_ = explain_accepted(wireup_.platform, lane().transport_name(), why_declined_);
  if (listener_ == Listener::none) return fire(Event::by_address);
  if (!try_repeat_accept()) admit_to_listener(ConstBytes(tail).subspan(offer.paths_bytes));
}

void Acceptor::PendingConnection::admit_to_listener(ConstBytes greeting) {
  ListenerImpl* listener = acceptor_.listeners_.find(listener_);
  if (listener == nullptr) return refuse(Refusal::rejected);
  if (listener->ticket) return admit_by_ticket(*listener);
  const std::string remote = lane().remote();
  WorkerEndpoint* endpoint = wireup_.create_endpoint();
  if (endpoint == nullptr) return refuse(Refusal::full);
  endpoint->prepare_or_release([&] { endpoint->set_remote_name(remote); });
  bool is_accepted = !listener->handler;
  if (const auto* handler = listener->handler.get()) {
    endpoint->set_hold(Hold::held);
    wireup_.runtime.call_user([&] {
      is_accepted = handler->value({endpoint->id, remote, greeting});
    });
  }
  if (wireup_.loop.has_stopped()) return;
  if (is_accepted && !endpoint->has_ended()) return accept(*endpoint);
  endpoint->release({Status::closed, "the accept handler has turned it down"});
  refuse(Refusal::rejected);
}

// Two workers share one endpoint. If their REQUESTs cross, the lower incarnation's wins.
void Acceptor::PendingConnection::decide() {
  const Token& client = transcript.hello.client;
  if (client == wireup_.identity.incarnation) return turn_away(Refusal::wrong_worker);
  if (try_repeat_accept()) return;
  RemoteWorker* remote = wireup_.address_table.find(client);
  if (is_stale(remote) || lane().is_early_revoked()) return refuse(Refusal::duplicate);
  // The endpoint that has its early data has ended, and no other may take the rest.
  if (is_claimed_ && (remote == nullptr || remote->connecting.empty() ||
                      !own_connector().endpoint().has_early_data_of(request_.epoch))) {
    return refuse(Refusal::ended);
  }
  if (remote == nullptr) return fire(Event::first_request);
  fail_endpoints_peer_dropped(*remote, request_.kept);
  if (has_delivering_endpoint(*remote) || has_accesses_about_to_fail(*remote)) {
    return fire(Event::older_endpoint);
  }
  if (remote->connecting.empty()) return fire(Event::first_request);
  const Connector& ours = own_connector();
  if (!ours.has_requested()) return fire(Event::theirs_wins);
  if (request_.previous_epoch == ours.endpoint().epoch()) return fire(Event::ours_replaced);
  fire(wireup_.identity.incarnation < client ? Event::ours_wins : Event::theirs_wins);
}

// The client will take this worker's REQUEST, and so this is that endpoint's data. Whatever is not
// claimed here, the client sends again.
void Acceptor::PendingConnection::deliver_early(ConstBytes frame) {
  const RemoteWorker* remote = wireup_.address_table.find(transcript.hello.client);
  if (!is_behind_ours_ || remote == nullptr || remote->connecting.empty() || is_stale(remote))
    return;
  WorkerEndpoint& endpoint = own_connector().endpoint();
  if (is_claimed_ && !endpoint.has_early_data_of(request_.epoch)) return;
  endpoint.on_crossing_early(frame, lane(), request_.epoch);
  is_claimed_ = endpoint.has_early_data_of(request_.epoch);
}

// The connector that dials the client's worker.
Connector& Acceptor::PendingConnection::own_connector() const {
  return wireup_.address_table.find(transcript.hello.client)->connecting.front();
}

// A worker dials for one endpoint at a time, so its later REQUEST makes each earlier one stale.
bool Acceptor::PendingConnection::is_stale(const RemoteWorker* remote) const {
  const std::uint64_t epoch = request_.epoch;
  if (epoch <= opened_epoch_) return true;
  if (remote != nullptr && epoch <= remote->last_peer_epoch) return true;
  const auto [first, last] = acceptor_.by_worker_.equal_range(transcript.hello.client);
  return std::any_of(first, last, [&](const auto& other) {
    const PendingConnection& each = *other.second;
    return each.state_ == State::parked &&
           std::pair(each.request_.epoch, each.transcript.hello.serial) >
               std::pair(epoch, transcript.hello.serial);
  });
}

// Only one REQUEST of each worker stays parked, so parked connections need no other limit.
void Acceptor::PendingConnection::park() noexcept {
  auto [next, last] = acceptor_.by_worker_.equal_range(transcript.hello.client);
  while (next != last) {
    PendingConnection& other = *(next++)->second;
    if (&other == this || other.state_ != State::parked) continue;
    other.send(Refuse{.reason = Refusal::duplicate});
    other.drop();
  }
  timer_.stop();
  acceptor_.pending_.move(*this, EvictionClass::parked);
  wireup_.platform.note_pending(acceptor_.pending_.counted());
}

// Fills in the start of `accept_packet_`, whose end holds this side's paths already.
void Acceptor::PendingConnection::write_accept(const WorkerEndpoint& endpoint,
                                               std::uint64_t budget_bytes) noexcept {
  const bool was_early_claimed = endpoint.was_early_data_claimed();
  Accept packet{.was_early_claimed = was_early_claimed ? std::uint8_t{1} : std::uint8_t{0},
                .bond = own_offer_,
                .epoch = endpoint.epoch(),
                .budget_bytes = budget_bytes,
                .kept = kept_epochs(endpoint.remote()),
                .context = wireup_.context.regions.incarnation()};
  packet.proof =
      transcript.proof(secret_, packet, ConstBytes(accept_packet_).subspan(sizeof packet));
  std::ranges::copy(bytes_of(packet), accept_packet_.begin());
}

void Acceptor::PendingConnection::accept(WorkerEndpoint& endpoint) noexcept {
  write_accept(endpoint, endpoint.initial_credit());
  lane().mark_accepted();
  WorkerBond* bond = bond_.get();
  if (bond != nullptr) {
    bond->accepted = {endpoint.id, endpoint.initial_credit()};
    bond->open(take_lane(), std::exchange(accept_packet_, {}));
  }
  Opening opening{.lane = bond != nullptr ? std::move(bond_) : take_lane(),
                  .bond = bond,
                  .peer_incarnation = transcript.hello.client,
                  .peer_context = request_.context,
                  .peer_epoch = request_.epoch,
                  .credit_bytes = request_.budget_bytes,
                  .transport_reason = std::move(transport_reason_),
                  .accept_packet = std::move(accept_packet_),
                  .may_be_withdrawn = listener_ == Listener::none};
  drop(Event::accepted);
  endpoint.open(std::move(opening));
}

void Acceptor::PendingConnection::refuse(Refusal reason) noexcept {
  fire(Event::refused);
  send(Refuse{.reason = reason});
  await_refusal_sent();
}

void Acceptor::PendingConnection::await_refusal_sent() noexcept {
  if (!has_unsent()) return drop(Event::refusal_sent);
  // The pool has kept no place in which a parked connection could wait.
  if (eviction_class == EvictionClass::parked) return drop();
  acceptor_.pending_.move(*this, EvictionClass::unproven);
  start_timer<&PendingConnection::on_refusal_tick>(refusal_tick);
}

void Acceptor::PendingConnection::on_refusal_tick() {
  if (++refusal_ticks_ == most_refusal_ticks) return drop();
  start_timer<&PendingConnection::on_refusal_tick>(refusal_tick);
}

// Counts and logs a client that has failed the handshake. With no `reason`, it gets no REFUSE.
void Acceptor::PendingConnection::turn_away(std::optional<Refusal> reason) noexcept {
  ++wireup_.runtime.counters.strangers_dropped;
  (void)try_allocating([&] {
    wireup_.runtime.log(LogLevel::debug, "turns {} away: {}", lane().remote(),
                        why_turned_away(reason));
  });
  if (reason) return refuse(*reason);
  drop();
}

void Acceptor::PendingConnection::evict() noexcept {
  if (state_ != State::refusing) turn_away(Refusal::try_again);
  if (state_ != State::done) drop();
}

void Acceptor::PendingConnection::drop(Event event) noexcept {
  if (state_ != State::done) fire(event);
  timer_.stop();
  end_sign_of_life();
  release_ticket();
  close();
  if (place_by_worker_) acceptor_.by_worker_.erase(*place_by_worker_);
  wireup_.loop.retire(acceptor_.pending_.take(*this));
  wireup_.platform.note_pending(acceptor_.pending_.counted());
}

}  // namespace keel::detail
