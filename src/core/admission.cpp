// Challenges each visitor, and decides which endpoint it becomes.
#include "core/admission.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/scope.hpp"
#include "core/connecting.hpp"
#include "core/dialer.hpp"
#include "core/engine.hpp"
#include "core/lifecycle.hpp"
#include "core/narration.hpp"
#include "core/reconnect.hpp"
#include "core/upgrade.hpp"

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
class Admission::Visitor final : public HandshakeLane, public ListHook<Visitor> {
 public:
  enum class Stage { awaits_hello, awaits_request, parked, refused, gone };

  Visitor(Admission& admission, std::unique_ptr<Lane>&& incoming) noexcept
      : HandshakeLane(std::move(incoming)), admission_(admission) {}

  void on_frame(ConstBytes frame) override {
    admission_.refuse_if_out_of_memory(*this, [&] {
      if (stage == Stage::awaits_hello) return admission_.on_hello(*this, frame);
      if (stage == Stage::awaits_request) return admission_.on_request(*this, frame);
      if (stage == Stage::refused) return;  // it has yet to hear why
      admission_.drop(*this);               // all that it can say now is that it withdraws
    });
  }
  void on_writable() override {
    HandshakeLane::on_writable();
    if (stage == Stage::refused && !has_unsent()) admission_.drop(*this);
  }
  // A client that has found a better route just leaves, and is no stranger.
  void on_failure(const Error& error) override {
    if (error.status == Status::protocol_error) return admission_.turn_away(*this, std::nullopt);
    admission_.drop(*this);
  }
  // If the path just does not work, the client goes on by the first lane.
  void on_upgrade_tried(const std::optional<Error>& error) override {
    if (error && error->status == Status::protocol_error) on_failure(*error);
  }
  void wait_for(Duration time) noexcept {
    Platform& platform = admission_.engine_.platform;
    timer.start<&Visitor::on_timer>(platform.timers(), after(platform.now(), time), *this);
  }

  Stage stage = Stage::awaits_hello;
  EvictionClass eviction_class = EvictionClass::unproven;
  std::optional<VisitorsByWorker::iterator> place_by_worker;
  Timer timer;
  Duration time_limit{};
  int parting_ticks = 0;
  Listener door = Listener::none;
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
  void on_timer() { admission_.on_timer(*this); }

  Admission& admission_;
};

Admission::Admission(Engine& engine, std::uint32_t salt)
    : engine_(engine), doors_(salt), time_limit_(engine.config.handshake_timeout) {}

Admission::~Admission() = default;

// The locators of the transports that are preferred to `stop_at`. One that the system forbids is
// left out, but a wrong setting or an exhausted limit is the caller's to know.
Result<std::vector<Locator>> Admission::serve(const Transport* stop_at) {
  std::vector<Locator> wanted;
  Error last_error;
  for (Transport* transport : engine_.platform.transports()) {
    if (transport == stop_at) return wanted;
    auto locator = transport->serve([this, transport](std::unique_ptr<Lane> lane) {
      on_lane(std::move(lane), *transport, Listener::none);
    });
    if (locator) {
      wanted.push_back({transport->id(), std::move(locator).value()});
      continue;
    }
    last_error = locator.error();
    if (last_error.status != Status::system_error) return last_error;
    narrate(engine_, LogLevel::warning, "{}", last_error.message);
  }
  if (wanted.empty()) return last_error;
  return wanted;
}

Result<Address> Admission::address() {
  auto locators = serve(nullptr);
  if (!locators) return locators.error();
  return pack_address({engine_.identity, std::move(locators).value()});
}

Result<Address> Admission::short_address() {
  const auto locators = serve(nullptr);
  if (!locators) return locators.error();
  return pack_short_address(engine_.identity, locators.value(), engine_.platform.transports());
}

Result<Listener> Admission::listen(std::string_view host_port, AcceptHandler handler,
                                   const ListenOptions& options) {
  PortTransport& transport = engine_.platform.port_transport();
  const auto better = serve(&transport);
  if (!better) return better.error();
  Door* door = doors_.create();
  if (door == nullptr) return Error{Status::limit_reached, "the worker has 2^24 listeners already"};
  const ScopeExit destroy_unless_open([&] {
    if (!door->port) doors_.destroy(*door);
  });
  if (handler) door->handler = std::make_unique<RetirableValue<AcceptHandler>>(std::move(handler));
  door->secret = secret_of_key(options.key);
  append_locators(door->better_locators, better.value());
  auto port =
      transport.listen(host_port, [this, &transport, id = door->id](std::unique_ptr<Lane> lane) {
        on_lane(std::move(lane), transport, id);
      });
  if (!port) return port.error();
  door->port = std::move(port).value();
  narrate(engine_, LogLevel::info, "listens at '{}', on port {}", host_port, door->port->number());
  return door->id;
}

Result<std::uint16_t> Admission::port(Listener id) const {
  const Door* door = doors_.find(id);
  if (door == nullptr) return no_such_listener();
  return door->port->number();
}

Status Admission::close(Listener id) {
  Door* door = doors_.find(id);
  if (door == nullptr) return no_such_listener().status;
  door->port->close();
  engine_.retire(std::move(door->port));
  engine_.retire(std::move(door->handler));
  doors_.destroy(*door);
  return Status::ok;
}

void Admission::close_all() {
  doors_.for_each([this](const Door& door) { close(door.id); });
  while (Visitor* visitor = visitors_.any()) drop(*visitor);
}

template <class Call>
void Admission::refuse_if_out_of_memory(Visitor& visitor, Call call) noexcept {
  if (try_allocating(call)) return;
  ++engine_.counters.accepts_refused;
  refuse(visitor, Refusal::full);
}

void Admission::on_lane(std::unique_ptr<Lane> lane, const Transport& transport,
                        Listener door) noexcept {
  std::unique_ptr<Visitor> made;
  if (!try_allocating([&] { made = std::make_unique<Visitor>(*this, std::move(lane)); })) {
    Visitor on_stack(*this, std::move(lane));
    on_stack.send(Refuse{.reason = Refusal::full});
    on_stack.close();
    ++engine_.counters.accepts_refused;
    return engine_.retire(on_stack.take_lane());
  }
  const std::size_t limit =
      std::min(engine_.config.pending_connections, engine_.platform.pending_room());
  while (Visitor* victim = visitors_.choose_victim(limit)) evict(*victim);
  Visitor& visitor = visitors_.add(std::move(made));
  engine_.platform.note_pending(visitors_.counted());
  visitor.door = door;
  visitor.transport = &transport;
  if (engine_.driver.has_stopped()) return drop(visitor);
  visitor.time_limit = time_limit_.at(engine_.platform.now());
  visitor.wait_for(visitor.time_limit);
}

void Admission::on_timer(Visitor& visitor) noexcept {
  if (visitor.stage == Visitor::Stage::parked) {
    return refuse_if_out_of_memory(visitor, [&] { admit_worker(visitor); });
  }
  if (visitor.stage == Visitor::Stage::refused) {
    if (++visitor.parting_ticks == most_parting_ticks) return drop(visitor);
    return visitor.wait_for(parting_tick);
  }
  time_limit_.note_expiry(visitor.time_limit, engine_.platform.now());
  turn_away(visitor, Refusal::try_again);
}

void Admission::on_hello(Visitor& visitor, ConstBytes frame) {
  Hello& hello = visitor.transcript.hello;
  constexpr std::size_t stable_bytes = 8;
  if (frame.size() < stable_bytes) return turn_away(visitor, std::nullopt);
  copy_bytes(writable_bytes_of(hello).data(), frame.data(), std::min(frame.size(), sizeof hello));
  if (hello.type != PacketType::hello || hello.magic != Hello::keel) {
    return turn_away(visitor, std::nullopt);
  }
  if (hello.version != wire_version) return turn_away(visitor, Refusal::version);
  if (frame.size() != sizeof hello) return turn_away(visitor, std::nullopt);

  const bool is_on_port = visitor.door != Listener::none;
  const bool is_by_port_transport = visitor.transport == &engine_.platform.port_transport();
  // Or else the worker's own port would lead to a listener that was bound more narrowly.
  if (!is_on_port && !is_by_port_transport) visitor.door = Listener{hello.listener_id};
  const bool names_us = hello.server == engine_.identity.incarnation;
  // A client that has the worker's address may use a listener's port for that too.
  if (names_us && hello.listener_id == 0) visitor.door = Listener::none;
  const Door* door = doors_.find(visitor.door);
  const bool is_meant = is_on_port && hello.server == Token{}
                            ? hello.listener_id == 0
                            : names_us && Listener{hello.listener_id} == visitor.door;
  if (!is_meant || (door == nullptr && visitor.door != Listener::none)) {
    return turn_away(visitor, Refusal::wrong_worker);
  }

  Rdma* rdma = is_by_port_transport ? engine_.platform.rdma() : nullptr;
  visitor.may_upgrade = rdma != nullptr && !rdma->absence();
  const int flags =
      (carries_messages(engine_, *visitor.transport) ? 0 : Challenge::introduction_only) |
      (visitor.may_upgrade ? Challenge::has_rdma : 0);
  visitor.stage = Visitor::Stage::awaits_request;
  visitor.secret = door == nullptr ? engine_.identity.secret : door->secret;
  if (door == nullptr) visitor.place_by_worker = by_worker_.emplace(hello.client, &visitor);
  // Its program may compute for any time now. If it dies, its lane fails.
  if (same_secret(hello.proof, visitor.transcript.hello_proof(visitor.secret))) {
    visitor.timer.stop();
    visitors_.move(visitor, EvictionClass::proven);
  }
  visitor.transcript.challenge = {.flags = static_cast<std::uint8_t>(flags),
                                  .server = engine_.identity.incarnation,
                                  .nonce = engine_.random_token(),
                                  .listener_id = static_cast<std::uint64_t>(visitor.door)};
  visitor.send(visitor.transcript.challenge,
               door == nullptr ? ConstBytes() : ConstBytes(door->better_locators));
}

// Only a client that has the secret gets a queue pair.
void Admission::on_upgrade(Visitor& visitor, const Upgrade& offer, ConstBytes card) {
  if (!std::exchange(visitor.may_upgrade, false) || offer.kind != Upgrade::Kind::offer) {
    return turn_away(visitor, std::nullopt);
  }
  if (!same_secret(offer.proof, visitor.transcript.proof(visitor.secret, offer, card))) {
    return turn_away(visitor, Refusal::wrong_key);
  }
  // Once the client has moved to the second lane, it could not hear a refusal on this one.
  visitors_.move(visitor, EvictionClass::reserved);
  if (const auto error = answer_upgrade(engine_, visitor, visitor.secret, card)) {
    visitor.why_declined = error->message;
  }
}

void Admission::on_request(Visitor& visitor, ConstBytes frame) {
  Upgrade offer;
  if (ConstBytes card; read_upgrade(frame, offer, card)) return on_upgrade(visitor, offer, card);
  visitor.drop_upgrade();  // unless the request has come by it
  const bool only_introduces =
      (visitor.transcript.challenge.flags & Challenge::introduction_only) != 0 &&
      visitor.lane().rdma() == nullptr;
  Reader reader(frame);
  ConnectRequest& request = visitor.request;
  if (!reader.read(request) || request.type != PacketType::request ||
      reader.rest().size() > max_greeting_bytes || only_introduces) {
    return turn_away(visitor, std::nullopt);
  }
  const Bytes greeting(reader.rest().begin(), reader.rest().end());
  if (!same_secret(request.proof, visitor.transcript.proof(visitor.secret, request, greeting))) {
    return turn_away(visitor, Refusal::wrong_key);
  }
  visitor.accept_packet.resize(sizeof(Accept));
  visitor.transport_reason =
      explain_accepted(engine_, visitor.lane().transport_name(), visitor.why_declined);
  if (visitor.door == Listener::none) return admit_worker(visitor);
  const Door* door = doors_.find(visitor.door);
  if (door == nullptr) return refuse(visitor, Refusal::rejected);
  admit_client(visitor, *door, greeting);
}

void Admission::admit_client(Visitor& visitor, const Door& door, ConstBytes greeting) {
  const std::string remote = visitor.lane().remote();
  Connection* connection = create_connection(engine_);
  if (connection == nullptr) return refuse(visitor, Refusal::full);
  prepare_or_release(*connection, [&] { connection->remote_name = remote; });
  bool is_welcome = !door.handler;
  if (const auto* handler = door.handler.get()) {
    connection->hold = Hold::held;
    engine_.call_user([&] { is_welcome = handler->value({connection->id, remote, greeting}); });
  }
  if (engine_.driver.has_stopped()) return;
  if (is_welcome && !connection->has_ended()) return accept(visitor, *connection);
  connection->hold = Hold::released;
  end_connection(*connection, {Status::closed, "the accept handler has turned it down"});
  refuse(visitor, Refusal::rejected);
}

// Two workers share one endpoint. If both have asked for it, the lower incarnation's lane wins.
void Admission::admit_worker(Visitor& visitor) {
  const Token& client = visitor.transcript.hello.client;
  const ConnectRequest& request = visitor.request;
  if (client == engine_.identity.incarnation) return turn_away(visitor, Refusal::wrong_worker);
  Remote* remote = engine_.directory.find(client);
  if (is_stale(visitor, remote)) return refuse(visitor, Refusal::duplicate);
  if (remote != nullptr) {
    fail_endpoints_peer_dropped(*remote, request.kept);
    if (has_delivering_endpoint(*remote) || has_accesses_about_to_fail(*remote))
      return park(visitor);
  }
  if (remote != nullptr && !remote->dialing.empty()) {
    Dialer& ours = remote->dialing.front();
    // The peer has accepted ours and ended it, though its ACCEPT has yet to come.
    const bool is_replaced = request.previous_epoch == ours.connection().epoch;
    // Refusing it would leave the peer waiting for ever if our own request then failed.
    if (ours.has_requested() && (engine_.identity.incarnation < client || is_replaced)) {
      if (is_replaced) drain_and_end(ours.connection());
      return park(visitor);
    }
    ours.withdraw();
    return accept(visitor, ours.connection());
  }
  Connection* connection = create_connection(engine_);
  if (connection == nullptr) return refuse(visitor, Refusal::full);
  prepare_or_release(*connection, [&] { attach_connection(*connection, client); });
  accept(visitor, *connection);
}

// A worker dials for one endpoint at a time, so its later request means that an earlier is over.
bool Admission::is_stale(const Visitor& visitor, const Remote* remote) {
  const std::uint64_t epoch = visitor.request.epoch;
  if (epoch <= visitor.opened_epoch) return true;
  if (remote != nullptr && epoch <= remote->last_peer_epoch) return true;
  const auto [first, last] = by_worker_.equal_range(visitor.transcript.hello.client);
  return std::any_of(first, last, [&](const auto& other) {
    return other.second->stage == Visitor::Stage::parked && other.second->request.epoch > epoch;
  });
}

// Only one request of each worker is parked, so they need no other bound.
void Admission::park(Visitor& visitor) noexcept {
  auto [next, last] = by_worker_.equal_range(visitor.transcript.hello.client);
  while (next != last) {
    Visitor& other = *(next++)->second;
    if (&other != &visitor && other.stage == Visitor::Stage::parked) {
      refuse(other, Refusal::duplicate);
    }
  }
  visitor.stage = Visitor::Stage::parked;
  visitor.timer.stop();
  visitors_.move(visitor, EvictionClass::parked);
  engine_.platform.note_pending(visitors_.counted());
}

void Admission::note_opened(const Token& incarnation, std::uint64_t peer_epoch) noexcept {
  for (auto [next, last] = by_worker_.equal_range(incarnation); next != last; ++next) {
    next->second->opened_epoch = std::max(next->second->opened_epoch, peer_epoch);
  }
  resume_parked(incarnation);
}

void Admission::resume_parked(const Token& incarnation) noexcept {
  for (auto [next, last] = by_worker_.equal_range(incarnation); next != last; ++next) {
    if (next->second->stage == Visitor::Stage::parked) next->second->wait_for(Duration());
  }
}

void Admission::accept(Visitor& visitor, Connection& connection) noexcept {
  Accept packet{.epoch = connection.epoch,
                .budget_bytes = connection.account.share(),
                .kept = kept_epochs(connection.remote)};
  packet.proof = visitor.transcript.proof(visitor.secret, packet);
  std::ranges::copy(bytes_of(packet), visitor.accept_packet.begin());
  connection.accept_packet = std::move(visitor.accept_packet);
  connection.peer_incarnation = visitor.transcript.hello.client;
  connection.may_be_withdrawn = visitor.door == Listener::none;
  connection.transport_reason = std::move(visitor.transport_reason);
  std::unique_ptr<Lane> lane = visitor.take_lane();
  if (RdmaLane* rdma = lane->rdma()) rdma->admit();
  drop(visitor);
  open_as_newest(connection, std::move(lane), visitor.request.epoch, visitor.request.budget_bytes);
}

void Admission::refuse(Visitor& visitor, Refusal reason) noexcept {
  const bool was_parked =
      std::exchange(visitor.stage, Visitor::Stage::refused) == Visitor::Stage::parked;
  visitor.send(Refuse{.reason = reason});
  if (!visitor.has_unsent() || was_parked) return drop(visitor);
  visitors_.move(visitor, EvictionClass::unproven);
  visitor.wait_for(parting_tick);
}

void Admission::turn_away(Visitor& visitor, std::optional<Refusal> reason) noexcept {
  ++engine_.counters.strangers_dropped;
  (void)try_allocating([&] {
    narrate(engine_, LogLevel::debug, "turns {} away: {}", visitor.lane().remote(),
            why_turned_away(reason));
  });
  if (reason) return refuse(visitor, *reason);
  drop(visitor);
}

void Admission::evict(Visitor& visitor) noexcept {
  if (visitor.stage != Visitor::Stage::refused) turn_away(visitor, Refusal::try_again);
  if (visitor.stage != Visitor::Stage::gone) drop(visitor);
}

void Admission::drop(Visitor& visitor) noexcept {
  visitor.stage = Visitor::Stage::gone;
  visitor.timer.stop();
  visitor.close();
  if (visitor.place_by_worker) by_worker_.erase(*visitor.place_by_worker);
  engine_.retire(visitors_.take(visitor));
  engine_.platform.note_pending(visitors_.counted());
}

}  // namespace keel::detail
