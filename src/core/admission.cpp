// Challenges each visitor, and decides which endpoint it becomes.
#include "core/admission.hpp"

#include <algorithm>

#include "core/connecting.hpp"
#include "core/dialer.hpp"
#include "core/engine.hpp"
#include "core/lifecycle.hpp"
#include "core/narration.hpp"
#include "core/upgrade.hpp"

namespace keel::detail {
namespace {

// How long a busy lane gets to take a refusal. It is counted in ticks, so that this worker's own
// absence is one tick at most.
constexpr std::chrono::milliseconds parting_tick{250};
constexpr int most_parting_ticks = 4;

Error no_such_listener() {
  return {Status::invalid_argument, "that is no open listener of this worker"};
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
class Admission::Visitor final : public HandshakeLane {
 public:
  enum class Stage { awaits_hello, awaits_request, parked, refused };

  Visitor(Admission& admission, std::unique_ptr<Lane> incoming)
      : HandshakeLane(std::move(incoming)), admission_(admission) {}

  void on_frame(ConstBytes frame) override {
    if (stage == Stage::awaits_hello) return admission_.on_hello(*this, frame);
    if (stage == Stage::awaits_request) return admission_.on_request(*this, frame);
    if (stage == Stage::refused) return;  // it has yet to hear why
    admission_.drop(*this);               // all that it can say now is that it withdraws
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
  void on_too_slow() {
    if (stage != Stage::refused) return admission_.turn_away(*this, Refusal::try_again);
    if (++parting_ticks == most_parting_ticks) return admission_.drop(*this);
    wait_for(parting_tick);
  }
  void wait_for(Duration time) {
    Platform& platform = admission_.engine_.platform;
    patience.start<&Visitor::on_too_slow>(platform.timers(), after(platform.now(), time), *this);
  }

  Stage stage = Stage::awaits_hello;
  Visitors* list = nullptr;
  Visitors::iterator position;
  Timer patience;
  int parting_ticks = 0;
  Listener door = Listener::none;
  const Transport* transport = nullptr;
  bool may_upgrade = false;
  std::string why_declined;
  Token secret{};
  ConnectRequest request;
  // Kept here, since a late request can outlive the endpoint that has overtaken it.
  std::uint64_t opened_epoch = 0;

 private:
  Admission& admission_;
};

Admission::Admission(Engine& engine, std::uint32_t salt) : engine_(engine), doors_(salt) {}

Admission::~Admission() = default;

// The locators of the transports that are preferred to `stop_at`. One that the system forbids is
// left out, but a wrong setting or an exhausted limit is the caller's to know.
Result<std::vector<Locator>> Admission::serve(const Transport* stop_at) {
  std::vector<Locator> wanted;
  Error last_error;
  for (Transport* transport : engine_.platform.transports()) {
    if (transport == stop_at) return wanted;
    auto known = std::find_if(locators_.begin(), locators_.end(), [&](const Locator& each) {
      return each.transport == transport->id();
    });
    if (known == locators_.end()) {
      auto locator = transport->serve([this, transport](std::unique_ptr<Lane> lane) {
        on_lane(std::move(lane), *transport, Listener::none);
      });
      if (!locator) {
        last_error = locator.error();
        if (last_error.status != Status::system_error) return last_error;
        narrate(engine_, LogLevel::warning, "{}", last_error.message);
        continue;
      }
      known = locators_.insert(known, {transport->id(), std::move(locator).value()});
    }
    wanted.push_back(*known);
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
  auto port =
      transport.listen(host_port, [this, &transport, id = door->id](std::unique_ptr<Lane> lane) {
        on_lane(std::move(lane), transport, id);
      });
  if (!port) {
    doors_.destroy(*door);
    return port.error();
  }
  door->port = std::move(port).value();
  if (handler) door->handler = std::make_unique<RetirableValue<AcceptHandler>>(std::move(handler));
  door->secret = secret_of_key(options.key);

  append_locators(door->better_locators, better.value());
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
  while (!unproven_.empty()) drop(*unproven_.front());
  while (!parked_.empty()) drop(*parked_.front());
}

void Admission::on_lane(std::unique_ptr<Lane> lane, const Transport& transport, Listener door) {
  while (unproven_.size() >= engine_.config.pending_connections) unproven_.front()->on_too_slow();
  Visitor& visitor = *unproven_.emplace_back(std::make_unique<Visitor>(*this, std::move(lane)));
  visitor.list = &unproven_;
  visitor.position = std::prev(unproven_.end());
  visitor.door = door;
  visitor.transport = &transport;
  if (engine_.driver.has_stopped()) return drop(visitor);
  visitor.wait_for(engine_.config.handshake_timeout);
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
  const Door* door = doors_.find(visitor.door);
  const bool names_us = hello.server == engine_.identity.incarnation;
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
  if (visitor.door == Listener::none) return admit_worker(visitor);
  const Door* door = doors_.find(visitor.door);
  if (door == nullptr) return refuse(visitor, Refusal::rejected);
  admit_client(visitor, *door, greeting);
}

void Admission::admit_client(Visitor& visitor, const Door& door, ConstBytes greeting) {
  Connection* connection = create_connection(engine_);
  if (connection == nullptr) return refuse(visitor, Refusal::full);
  const std::string remote = connection->remote_name = visitor.lane().remote();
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
  if (request.epoch <= visitor.opened_epoch) return refuse(visitor, Refusal::duplicate);
  if (Connection* ours = engine_.directory.oldest_dialing(client)) {
    const bool ours_goes_first =
        engine_.identity.incarnation < client || request.previous_epoch == ours->epoch;
    if (!ours->dialer->has_requested() || !ours_goes_first) {
      ours->dialer->withdraw();
      return accept(visitor, *ours);
    }
    // Refusing it would leave the peer waiting for ever if our own request then failed.
    visitor.stage = Visitor::Stage::parked;
    visitor.patience.stop();
    parked_.splice(parked_.end(), *std::exchange(visitor.list, &parked_), visitor.position);
    return;
  }
  const Connection* current = engine_.directory.current(client);
  if (current != nullptr && request.epoch == current->peer_epoch) {
    return refuse(visitor, Refusal::duplicate);
  }
  const bool is_newest = current == nullptr || request.epoch > current->peer_epoch;
  Connection* connection = create_connection(engine_);
  if (connection == nullptr) return refuse(visitor, Refusal::full);
  attach_connection(*connection, client, is_newest);
  accept(visitor, *connection);
}

void Admission::note_opened(const Token& incarnation, std::uint64_t peer_epoch) {
  for (const Visitors* visitors : {&unproven_, &parked_}) {
    for (const auto& visitor : *visitors) {
      if (visitor->transcript.hello.client != incarnation) continue;
      visitor->opened_epoch = std::max(visitor->opened_epoch, peer_epoch);
    }
  }
}

void Admission::reconsider_parked() {
  for (std::size_t count = parked_.size(); count > 0; --count) admit_worker(*parked_.front());
}

void Admission::accept(Visitor& visitor, Connection& connection) {
  Accept packet{.epoch = connection.epoch, .budget_bytes = connection.account.share()};
  packet.proof = visitor.transcript.proof(visitor.secret, packet);
  append(connection.accept_packet, bytes_of(packet));
  connection.peer_incarnation = visitor.transcript.hello.client;
  connection.may_be_withdrawn = visitor.door == Listener::none;
  connection.transport_reason =
      explain_accepted(engine_, visitor.lane().transport_name(), visitor.why_declined);
  std::unique_ptr<Lane> lane = visitor.take_lane();
  if (RdmaLane* rdma = lane->rdma()) rdma->admit();
  drop(visitor);
  open_connection(connection, std::move(lane), visitor.request.epoch, visitor.request.budget_bytes);
}

void Admission::refuse(Visitor& visitor, Refusal reason) {
  visitor.stage = Visitor::Stage::refused;
  visitor.send(Refuse{.reason = reason});
  if (!visitor.has_unsent() || visitor.list == &parked_) return drop(visitor);
  visitor.wait_for(parting_tick);
}

void Admission::turn_away(Visitor& visitor, std::optional<Refusal> reason) {
  ++engine_.counters.strangers_dropped;
  narrate(engine_, LogLevel::debug, "turns {} away: {}", visitor.lane().remote(),
          why_turned_away(reason));
  if (reason) return refuse(visitor, *reason);
  drop(visitor);
}

void Admission::drop(Visitor& visitor) {
  visitor.patience.stop();
  visitor.close();
  engine_.retire(std::move(*visitor.position));
  visitor.list->erase(visitor.position);
}

}  // namespace keel::detail
