// Challenges each visitor, and decides which endpoint it becomes.
#include "core/wireup/acceptor.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/scope.hpp"
#include "core/api/worker_impl.hpp"
#include "core/diag/log.hpp"
#include "core/endpoint/lifecycle.hpp"
#include "core/wireup/connect.hpp"
#include "core/wireup/connector.hpp"
#include "core/wireup/reconnect.hpp"
#include "core/wireup/transport_reason.hpp"
#include "core/wireup/upgrade.hpp"

namespace keel::detail {
namespace {

// How long a busy lane gets to take a refusal. It is counted in ticks, so that this worker's own
// absence is one tick at most.
constexpr std::chrono::milliseconds parting_tick{250};
constexpr int most_parting_ticks = 4;

Error no_such_listener() {
  return make_error(Status::invalid_argument, "that is no open listener of this worker");
}

std::string_view why_turned_away(std::optional<Refusal> reason) {
  if (reason == Refusal::version) return "it speaks another wire version";
  if (reason == Refusal::wrong_worker) return "it asks for another worker";
  if (reason == Refusal::wrong_key) return "it does not have the key";
  if (reason == Refusal::try_again)
    return "see the settings handshake_timeout and pending_connections";
  return "it does not follow Keel's handshake";
}

}  // namespace

/// An incoming lane that has no endpoint yet.
class Acceptor::PendingConnection final : public HandshakeLane, public ListHook<PendingConnection> {
 public:
  enum class Stage { awaits_hello, awaits_request, parked, refused, gone };

  PendingConnection(Acceptor& acceptor, std::unique_ptr<Lane>&& incoming) noexcept
      : HandshakeLane(std::move(incoming)), acceptor_(acceptor) {}

  void on_frame(ConstBytes frame) override {
    acceptor_.refuse_if_out_of_memory(*this, [&] {
      if (stage == Stage::awaits_hello) return acceptor_.on_hello(*this, frame);
      if (stage == Stage::awaits_request) return acceptor_.on_request(*this, frame);
      if (stage == Stage::refused) return;  // it has yet to hear why
      acceptor_.drop(*this);                // all that it can say now is that it withdraws
    });
  }
  void on_writable() override {
    HandshakeLane::on_writable();
    if (stage == Stage::refused && !has_unsent()) acceptor_.drop(*this);
  }
  // A client that has found a better route just leaves, and is no stranger.
  void on_failure(const Error& error) override {
    if (error.status == Status::protocol_error) return acceptor_.turn_away(*this, std::nullopt);
    acceptor_.drop(*this);
  }
  // If the path just does not work, the client goes on by the first lane.
  void on_upgrade_tried(const std::optional<Error>& error) override {
    if (error && error->status == Status::protocol_error) on_failure(*error);
  }
  void wait_for(Duration time) noexcept {
    Platform& platform = acceptor_.worker_.platform;
    timer.start<&PendingConnection::on_timer>(platform.timers(), after(platform.now(), time),
                                              *this);
  }

  Stage stage = Stage::awaits_hello;
  EvictionClass eviction_class = EvictionClass::unproven;
  std::optional<PendingByWorker::iterator> place_by_worker;
  Timer timer;
  Duration time_limit{};
  int parting_ticks = 0;
  Listener listener = Listener::none;
  const Transport* transport = nullptr;
  bool may_upgrade = false;
  std::string why_declined;
  Token secret{};
  ConnectRequest request;
  // Kept here, since a late request can outlive the endpoint that has overtaken it.
  std::uint64_t opened_epoch = 0;
  // For the endpoint. They are made beforehand, so that accepting cannot run out of memory.
  Bytes accept_packet;
  std::string transport_reason;

 private:
  void on_timer() { acceptor_.on_timer(*this); }

  Acceptor& acceptor_;
};

Acceptor::Acceptor(WorkerImpl& worker, std::uint32_t salt)
    : worker_(worker), listeners_(salt), time_limit_(worker.config.handshake_timeout) {}

Acceptor::~Acceptor() = default;

// The locators of the transports that are preferred to `stop_at`. One that the system forbids is
// left out, but a wrong setting or an exhausted limit is the caller's to know.
Result<std::vector<Locator>> Acceptor::serve(const Transport* stop_at) {
  std::vector<Locator> wanted;
  Error last_error;
  for (Transport* transport : worker_.platform.transports()) {
    if (transport == stop_at) return wanted;
    if (transport->capabilities().is_upgrade) continue;
    auto locator = transport->serve([this, transport](std::unique_ptr<Lane> lane) {
      on_lane(std::move(lane), *transport, Listener::none);
    });
    if (locator) {
      wanted.push_back({transport->id(), std::move(locator).value()});
      continue;
    }
    last_error = locator.error();
    if (last_error.status != Status::system_error) return last_error;
    log_event(worker_, LogLevel::warning, "{}", last_error.message);
  }
  if (wanted.empty()) return last_error;
  return wanted;
}

Result<Address> Acceptor::address() {
  auto locators = serve(nullptr);
  if (!locators) return locators.error();
  return pack_address({worker_.identity, std::move(locators).value()});
}

Result<Address> Acceptor::short_address() {
  const auto locators = serve(nullptr);
  if (!locators) return locators.error();
  return pack_short_address(worker_.identity, locators.value(), worker_.platform.transports());
}

Result<Listener> Acceptor::listen(std::string_view host_port, AcceptHandler handler,
                                  const ListenOptions& options) {
  PortTransport& transport = worker_.platform.port_transport();
  const auto better = serve(&transport);
  if (!better) return better.error();
  ListenerImpl* listener = listeners_.create();
  if (listener == nullptr)
    return Error{Status::limit_reached, "the worker has 2^24 listeners already"};
  const ScopeExit destroy_unless_open([&] {
    if (!listener->port) listeners_.destroy(*listener);
  });
  if (handler)
    listener->handler = std::make_unique<RetirableValue<AcceptHandler>>(std::move(handler));
  listener->secret = secret_of_key(options.key);
  append_locators(listener->better_locators, better.value());
  auto port = transport.listen(host_port,
                               [this, &transport, id = listener->id](std::unique_ptr<Lane> lane) {
                                 on_lane(std::move(lane), transport, id);
                               });
  if (!port) return port.error();
  listener->port = std::move(port).value();
  log_event(worker_, LogLevel::info, "listens at '{}', on port {}", host_port,
            listener->port->number());
  return listener->id;
}

Result<std::uint16_t> Acceptor::port(Listener id) const {
  const ListenerImpl* listener = listeners_.find(id);
  if (listener == nullptr) return no_such_listener();
  return listener->port->number();
}

Status Acceptor::close(Listener id) {
  ListenerImpl* listener = listeners_.find(id);
  if (listener == nullptr) return no_such_listener().status;
  listener->port->close();
  worker_.retire(std::move(listener->port));
  worker_.retire(std::move(listener->handler));
  listeners_.destroy(*listener);
  return Status::ok;
}

void Acceptor::close_all() {
  listeners_.for_each([this](const ListenerImpl& listener) { close(listener.id); });
  while (PendingConnection* pending = pending_.any()) drop(*pending);
}

template <class Call>
void Acceptor::refuse_if_out_of_memory(PendingConnection& pending, Call call) noexcept {
  if (try_allocating(call)) return;
  ++worker_.counters.accepts_refused;
  refuse(pending, Refusal::full);
}

void Acceptor::on_lane(std::unique_ptr<Lane> lane, const Transport& transport,
                       Listener listener) noexcept {
  std::unique_ptr<PendingConnection> made;
  if (!try_allocating(
          [&] { made = std::make_unique<PendingConnection>(*this, std::move(lane)); })) {
    PendingConnection on_stack(*this, std::move(lane));
    on_stack.send(Refuse{.reason = Refusal::full});
    on_stack.close();
    ++worker_.counters.accepts_refused;
    return worker_.retire(on_stack.take_lane());
  }
  const std::size_t limit =
      std::min(worker_.config.pending_connections, worker_.platform.pending_room());
  while (PendingConnection* victim = pending_.choose_victim(limit)) evict(*victim);
  PendingConnection& pending = pending_.add(std::move(made));
  worker_.platform.note_pending(pending_.counted());
  pending.listener = listener;
  pending.transport = &transport;
  if (worker_.loop.has_stopped()) return drop(pending);
  pending.time_limit = time_limit_.at(worker_.platform.now());
  pending.wait_for(pending.time_limit);
}

void Acceptor::on_timer(PendingConnection& pending) noexcept {
  if (pending.stage == PendingConnection::Stage::parked) {
    return refuse_if_out_of_memory(pending, [&] { admit_worker(pending); });
  }
  if (pending.stage == PendingConnection::Stage::refused) {
    if (++pending.parting_ticks == most_parting_ticks) return drop(pending);
    return pending.wait_for(parting_tick);
  }
  time_limit_.note_expiry(pending.time_limit, worker_.platform.now());
  turn_away(pending, Refusal::try_again);
}

void Acceptor::on_hello(PendingConnection& pending, ConstBytes frame) {
  Hello& hello = pending.transcript.hello;
  constexpr std::size_t stable_bytes = 8;
  if (frame.size() < stable_bytes) return turn_away(pending, std::nullopt);
  copy_bytes(writable_bytes_of(hello).data(), frame.data(), std::min(frame.size(), sizeof hello));
  if (hello.type != PacketType::hello || hello.magic != Hello::keel) {
    return turn_away(pending, std::nullopt);
  }
  if (hello.version != wire_version) return turn_away(pending, Refusal::version);
  if (frame.size() != sizeof hello) return turn_away(pending, std::nullopt);

  const bool is_on_port = pending.listener != Listener::none;
  const bool is_by_port_transport = pending.transport == &worker_.platform.port_transport();
  // Or else the worker's own port would lead to a listener that was bound more narrowly.
  if (!is_on_port && !is_by_port_transport) pending.listener = Listener{hello.listener_id};
  const bool names_us = hello.server == worker_.identity.incarnation;
  // A client that has the worker's address may use a listener's port for that too.
  if (names_us && hello.listener_id == 0) pending.listener = Listener::none;
  const ListenerImpl* listener = listeners_.find(pending.listener);
  const bool is_meant = is_on_port && hello.server == Token{}
                            ? hello.listener_id == 0
                            : names_us && Listener{hello.listener_id} == pending.listener;
  if (!is_meant || (listener == nullptr && pending.listener != Listener::none)) {
    return turn_away(pending, Refusal::wrong_worker);
  }

  Transport* upgrade = is_by_port_transport ? worker_.platform.upgrade_transport() : nullptr;
  pending.may_upgrade = upgrade != nullptr && !upgrade->why_unavailable();
  const int flags =
      (pending.transport->capabilities().carries_messages ? 0 : Challenge::introduction_only) |
      (pending.may_upgrade ? Challenge::has_rdma : 0);
  pending.stage = PendingConnection::Stage::awaits_request;
  pending.secret = listener == nullptr ? worker_.identity.secret : listener->secret;
  if (listener == nullptr) pending.place_by_worker = by_worker_.emplace(hello.client, &pending);
  // Its program may compute for any time now. If it dies, its lane fails.
  if (same_secret(hello.proof, pending.transcript.hello_proof(pending.secret))) {
    pending.timer.stop();
    pending_.move(pending, EvictionClass::proven);
  }
  pending.transcript.challenge = {.flags = static_cast<std::uint8_t>(flags),
                                  .server = worker_.identity.incarnation,
                                  .nonce = worker_.random_token(),
                                  .listener_id = static_cast<std::uint64_t>(pending.listener)};
  pending.send(pending.transcript.challenge,
               listener == nullptr ? ConstBytes() : ConstBytes(listener->better_locators));
}

// Only a client that has the secret gets a queue pair.
void Acceptor::on_upgrade(PendingConnection& pending, const Upgrade& offer, ConstBytes card) {
  if (!std::exchange(pending.may_upgrade, false) || offer.kind != Upgrade::Kind::offer) {
    return turn_away(pending, std::nullopt);
  }
  if (!same_secret(offer.proof, pending.transcript.proof(pending.secret, offer, card))) {
    return turn_away(pending, Refusal::wrong_key);
  }
  // Once the client has moved to the second lane, it could not hear a refusal on this one.
  pending_.move(pending, EvictionClass::reserved);
  if (const auto error = answer_upgrade(worker_, pending, pending.secret, card)) {
    pending.why_declined = error->message;
  }
}

void Acceptor::on_request(PendingConnection& pending, ConstBytes frame) {
  Upgrade offer;
  if (ConstBytes card; read_upgrade(frame, offer, card)) return on_upgrade(pending, offer, card);
  pending.drop_upgrade();  // unless the request has come by it
  const bool only_introduces =
      (pending.transcript.challenge.flags & Challenge::introduction_only) != 0 &&
      !pending.is_upgraded;
  Reader reader(frame);
  ConnectRequest& request = pending.request;
  if (!reader.read(request) || request.type != PacketType::request ||
      reader.rest().size() > max_greeting_bytes || only_introduces) {
    return turn_away(pending, std::nullopt);
  }
  const Bytes greeting(reader.rest().begin(), reader.rest().end());
  if (!same_secret(request.proof, pending.transcript.proof(pending.secret, request, greeting))) {
    return turn_away(pending, Refusal::wrong_key);
  }
  pending.accept_packet.resize(sizeof(Accept));
  pending.transport_reason =
      explain_accepted(worker_.platform, pending.lane().transport_name(), pending.why_declined);
  if (pending.listener == Listener::none) return admit_worker(pending);
  const ListenerImpl* listener = listeners_.find(pending.listener);
  if (listener == nullptr) return refuse(pending, Refusal::rejected);
  admit_client(pending, *listener, greeting);
}

void Acceptor::admit_client(PendingConnection& pending, const ListenerImpl& listener,
                            ConstBytes greeting) {
  const std::string remote = pending.lane().remote();
  EndpointImpl* endpoint = create_endpoint(worker_);
  if (endpoint == nullptr) return refuse(pending, Refusal::full);
  prepare_or_release(*endpoint, [&] { endpoint->remote_name = remote; });
  bool is_welcome = !listener.handler;
  if (const auto* handler = listener.handler.get()) {
    endpoint->hold = Hold::held;
    worker_.call_user([&] { is_welcome = handler->value({endpoint->id, remote, greeting}); });
  }
  if (worker_.loop.has_stopped()) return;
  if (is_welcome && !endpoint->has_ended()) return accept(pending, *endpoint);
  endpoint->hold = Hold::released;
  end_endpoint(*endpoint, {Status::closed, "the accept handler has turned it down"});
  refuse(pending, Refusal::rejected);
}

// Two workers share one endpoint. If both have asked for it, the lower incarnation's lane wins.
void Acceptor::admit_worker(PendingConnection& pending) {
  const Token& client = pending.transcript.hello.client;
  const ConnectRequest& request = pending.request;
  if (client == worker_.identity.incarnation) return turn_away(pending, Refusal::wrong_worker);
  RemoteWorker* remote = worker_.address_table.find(client);
  if (is_stale(pending, remote)) return refuse(pending, Refusal::duplicate);
  if (remote != nullptr) {
    fail_endpoints_peer_dropped(*remote, request.kept);
    if (has_delivering_endpoint(*remote) || has_accesses_about_to_fail(*remote))
      return park(pending);
  }
  if (remote != nullptr && !remote->connecting.empty()) {
    Connector& ours = remote->connecting.front();
    // The peer has accepted ours and ended it, though its ACCEPT has yet to come.
    const bool is_replaced = request.previous_epoch == ours.endpoint().epoch;
    // Refusing it would leave the peer waiting for ever if our own request then failed.
    if (ours.has_requested() && (worker_.identity.incarnation < client || is_replaced)) {
      if (is_replaced) drain_and_end(ours.endpoint());
      return park(pending);
    }
    ours.withdraw();
    return accept(pending, ours.endpoint());
  }
  EndpointImpl* endpoint = create_endpoint(worker_);
  if (endpoint == nullptr) return refuse(pending, Refusal::full);
  prepare_or_release(*endpoint, [&] { attach_endpoint(*endpoint, client); });
  accept(pending, *endpoint);
}

// A worker dials for one endpoint at a time, so its later request means that an earlier is over.
bool Acceptor::is_stale(const PendingConnection& pending, const RemoteWorker* remote) {
  const std::uint64_t epoch = pending.request.epoch;
  if (epoch <= pending.opened_epoch) return true;
  if (remote != nullptr && epoch <= remote->last_peer_epoch) return true;
  const auto [first, last] = by_worker_.equal_range(pending.transcript.hello.client);
  return std::any_of(first, last, [&](const auto& other) {
    return other.second->stage == PendingConnection::Stage::parked &&
           other.second->request.epoch > epoch;
  });
}

// Only one request of each worker is parked, so they need no other bound.
void Acceptor::park(PendingConnection& pending) noexcept {
  auto [next, last] = by_worker_.equal_range(pending.transcript.hello.client);
  while (next != last) {
    PendingConnection& other = *(next++)->second;
    if (&other != &pending && other.stage == PendingConnection::Stage::parked) {
      refuse(other, Refusal::duplicate);
    }
  }
  pending.stage = PendingConnection::Stage::parked;
  pending.timer.stop();
  pending_.move(pending, EvictionClass::parked);
  worker_.platform.note_pending(pending_.counted());
}

void Acceptor::note_opened(const Token& incarnation, std::uint64_t peer_epoch) noexcept {
  for (auto [next, last] = by_worker_.equal_range(incarnation); next != last; ++next) {
    next->second->opened_epoch = std::max(next->second->opened_epoch, peer_epoch);
  }
  resume_parked(incarnation);
}

void Acceptor::resume_parked(const Token& incarnation) noexcept {
  for (auto [next, last] = by_worker_.equal_range(incarnation); next != last; ++next) {
    if (next->second->stage == PendingConnection::Stage::parked) next->second->wait_for(Duration());
  }
}

void Acceptor::accept(PendingConnection& pending, EndpointImpl& endpoint) noexcept {
  Accept packet{.epoch = endpoint.epoch,
                .budget_bytes = endpoint.account.share(),
                .kept = kept_epochs(endpoint.remote)};
  packet.proof = pending.transcript.proof(pending.secret, packet);
  std::ranges::copy(bytes_of(packet), pending.accept_packet.begin());
  endpoint.accept_packet = std::move(pending.accept_packet);
  endpoint.peer_incarnation = pending.transcript.hello.client;
  endpoint.may_be_withdrawn = pending.listener == Listener::none;
  endpoint.transport_reason = std::move(pending.transport_reason);
  std::unique_ptr<Lane> lane = pending.take_lane();
  lane->mark_accepted();
  drop(pending);
  open_as_newest(endpoint, std::move(lane), pending.request.epoch, pending.request.budget_bytes);
}

void Acceptor::refuse(PendingConnection& pending, Refusal reason) noexcept {
  const bool was_parked = std::exchange(pending.stage, PendingConnection::Stage::refused) ==
                          PendingConnection::Stage::parked;
  pending.send(Refuse{.reason = reason});
  if (!pending.has_unsent() || was_parked) return drop(pending);
  pending_.move(pending, EvictionClass::unproven);
  pending.wait_for(parting_tick);
}

void Acceptor::turn_away(PendingConnection& pending, std::optional<Refusal> reason) noexcept {
  ++worker_.counters.strangers_dropped;
  (void)try_allocating([&] {
    log_event(worker_, LogLevel::debug, "turns {} away: {}", pending.lane().remote(),
              why_turned_away(reason));
  });
  if (reason) return refuse(pending, *reason);
  drop(pending);
}

void Acceptor::evict(PendingConnection& pending) noexcept {
  if (pending.stage != PendingConnection::Stage::refused) turn_away(pending, Refusal::try_again);
  if (pending.stage != PendingConnection::Stage::gone) drop(pending);
}

void Acceptor::drop(PendingConnection& pending) noexcept {
  pending.stage = PendingConnection::Stage::gone;
  pending.timer.stop();
  pending.close();
  if (pending.place_by_worker) by_worker_.erase(*pending.place_by_worker);
  worker_.retire(pending_.take(pending));
  worker_.platform.note_pending(pending_.counted());
}

}  // namespace keel::detail
