// The client's side of the handshake on one lane, from the HELLO to the open endpoint.
#include "core/wireup/connector.hpp"
#include "core/wireup/reconnect.hpp"

namespace keel::detail {
namespace {

// A server that says "try again" is alive, and is redialled for as long as it says so. One that
// hangs up without a REFUSE may be a proxy with no backend, and is given up after 10 hang-ups. But
// a transport also hangs up on a client whose HELLO is late, so 100 of those are tolerated.
constexpr std::chrono::milliseconds longest_prompt_hello{500};
constexpr int hangup_cost_prompt = 10;
constexpr int hangup_cost_late = 1;
constexpr int max_hangup_cost = 100;

Error explain(const Refuse& refuse) {
  switch (refuse.reason) {
    case Refusal::version:
      return make_error(Status::unsupported, "it speaks wire version {}, and this Keel speaks {}",
                        refuse.version, wire_version);
    case Refusal::wrong_worker:
      return {Status::unreachable, "another worker is there; the one that is meant may have ended"};
    case Refusal::wrong_key:
      return {Status::rejected, "the two sides do not have the same key"};
    case Refusal::rejected:
      return {Status::rejected, "the listener has turned the connection down"};
    case Refusal::duplicate:
      return {Status::peer_failed, "the peer has this connection already"};
    case Refusal::try_again:
      return {Status::unreachable,
              "the handshake was too slow for its settings handshake_timeout and "
              "pending_connections"};
    case Refusal::full:
      return {Status::limit_reached, "the peer is out of memory, or has 2^24 endpoints already"};
  }
  return {Status::rejected, "it refused for a reason that this Keel does not know"};
}

// The peer's text ends up in logs, so its control characters are replaced.
std::string printable(ConstBytes bytes) {
  std::string text;
  for (const std::byte each : bytes) {
    const auto letter = static_cast<char>(each);
    text += letter >= ' ' && letter <= '~' ? letter : '?';
  }
  return text;
}

}  // namespace

Connector::Attempt::Attempt(Connector& connector, Candidate&& tried,
                            std::unique_ptr<Lane>&& dialed) noexcept
    : HandshakeLane(std::move(dialed)),
      candidate(std::move(tried)),
      start(connector.wireup_.platform.now()),
      connector_(connector),
      wireup_(connector.wireup_) {}

std::optional<ClientHandshake::Action> Connector::Attempt::try_step(Event event) {
  const auto id = static_cast<std::uint64_t>(connector_.endpoint_.id);
  return wireup_.runtime.try_step<ClientHandshake>(state_, event, id);
}

void Connector::Attempt::fire(Event event, const Error& error) {
  using Action = ClientHandshake::Action;
  auto action = try_step(event);
  if (!action) action = try_step(Event::failed);
  KEEL_ASSERT(action.has_value());
  switch (*action) {
    case Action::none:
    case Action::handle:
      return;
    case Action::request_on_second_lane:
      switch_to_upgrade();
      return send_request();
    case Action::request_on_first_lane:
      return request_on_first_lane(&error);
    case Action::redial:
      return on_try_again(error);
    case Action::count_and_redial: {
      const Duration prompt =
          std::min<Duration>(longest_prompt_hello, wireup_.runtime.config.handshake_timeout / 2);
      connector_.hangup_cost_ += hello_delay_ <= prompt ? hangup_cost_prompt : hangup_cost_late;
      return connector_.redial(*this, error);
    }
    case Action::try_next_route:
      return connector_.skip_route(*this, error);
    case Action::drop_standby:
      return connector_.drop_standby();
    case Action::fail_endpoint:
      return connector_.endpoint_.end(error);
  }
}

bool Connector::Attempt::is_on_port_transport() const {
  return candidate.transport == &wireup_.platform.port_transport();
}

void Connector::Attempt::note_hello_delay() {
  if (state_ == State::hello_sent && has_unsent()) hello_delay_ = wireup_.platform.now() - start;
}

void Connector::Attempt::on_writable() {
  note_hello_delay();
  HandshakeLane::on_writable();
}

void Connector::Attempt::on_failure(const Error& error) {
  note_hello_delay();
  // Until its first frame, a lane reports a dead path as `unreachable`. After that, only the time
  // tells it from a hang-up, and a redial on a dead path would cost a second `peer_timeout`.
  const bool may_be_dead_path =
      state_ != State::hello_sent &&
      wireup_.platform.now() - start >= wireup_.runtime.config.peer_timeout / 2;
  const bool is_hangup = error.status == Status::peer_failed && !may_be_dead_path &&
                         connector_.hangup_cost_ < max_hangup_cost;
  connector_.endpoint_.fail_if_out_of_memory(
      [&] { fire(is_hangup ? Event::hung_up : Event::failed, error); });
}

void Connector::Attempt::on_upgrade_tested(const std::optional<Error>& error) {
  connector_.endpoint_.fail_if_out_of_memory(
      [&] { error ? fire(Event::upgrade_failed, *error) : fire(Event::upgrade_works); });
}

void Connector::Attempt::on_frame(ConstBytes frame) {
  connector_.note_progress();
  connector_.endpoint_.fail_if_out_of_memory([&] { on_packet(frame); });
}

void Connector::Attempt::on_packet(ConstBytes frame) {
  if (Refuse refuse; Reader(frame).read_last(refuse) && refuse.type == PacketType::refuse) {
    const Event event = refuse.reason == Refusal::try_again ? Event::try_again : Event::failed;
    return fire(event, explain(refuse));
  }
  Reader reader(frame);
  if (Challenge challenge; reader.read(challenge) && challenge.type == PacketType::challenge &&
                           challenge.server != Token{} && try_step(Event::challenge)) {
    transcript.challenge = challenge;
    return on_challenge(reader.rest());
  }
  ConstBytes body;
  if (Upgrade reply; read_upgrade(frame, reply, body) && reply.kind >= Upgrade::Kind::answer &&
                     reply.kind <= Upgrade::Kind::exhausted && try_step(Event::upgrade_reply)) {
    return on_upgrade_reply(reply, body);
  }
  if (Accept accept; Reader(frame).read_last(accept) && accept.type == PacketType::accept &&
                     try_step(Event::accept)) {
    return on_accept(accept);
  }
  fire(Event::failed, {Status::protocol_error, "it does not follow Keel's handshake"});
}

void Connector::Attempt::on_challenge(ConstBytes locators) {
  Token& server = connector_.server_.incarnation;
  if (server == Token{}) {
    server = transcript.challenge.server;
    connector_.listener_id_ = transcript.challenge.listener_id;
    if (connector_.move_to_better_transport(*this, locators)) return fire(Event::set_aside);
  } else if (server != transcript.challenge.server) {
    return connector_.skip_route(*this, explain({.reason = Refusal::wrong_worker}));
  }
  choose_lane();
}

void Connector::Attempt::choose_lane() {
  Transport* transport = wireup_.platform.upgrade_transport();
  if (transport == nullptr || !is_on_port_transport()) return request_on_first_lane(nullptr);
  if (const auto error = offer_upgrade(*transport)) return request_on_first_lane(&*error);
  fire(Event::offer_sent);
  connector_.keep_only(this);
}

std::optional<Error> Connector::Attempt::offer_upgrade(Transport& transport) {
  if (auto error = transport.why_unavailable()) return error;
  if ((transcript.challenge.flags & Challenge::has_rdma) == 0) {
    return Error{Status::unreachable,
                 "the peer has no RDMA device, or does not offer it (see KEEL_TRANSPORTS)"};
  }
  auto offered = transport.offer_upgrade(lane().remote());
  if (!offered) {
    warn_of_upgrade_limit(wireup_.runtime.config, offered.error());
    return offered.error();
  }
  send_qp_address(connector_.server_.secret, Upgrade::Kind::offer, std::move(offered).value());
  return std::nullopt;
}

void Connector::Attempt::on_upgrade_reply(const Upgrade& reply, ConstBytes body) {
  if (!same_secret(reply.proof, transcript.proof(connector_.server_.secret, reply, body))) {
    return fire(Event::failed, explain({.reason = Refusal::wrong_key}));
  }
  if (reply.kind != Upgrade::Kind::answer) {
    const bool is_limit = reply.kind == Upgrade::Kind::exhausted;
    const Status status = is_limit ? Status::limit_reached : Status::unreachable;
    return fire(Event::upgrade_failed, make_error(status, "at the peer, {}", printable(body)));
  }
  if (const auto error = upgrade().connect_to(body)) fire(Event::upgrade_failed, *error);
}

void Connector::Attempt::request_on_first_lane(const Error* why_not_upgraded) {
  const bool carries_messages = (transcript.challenge.flags & Challenge::introduction_only) == 0 &&
                                candidate.transport->capabilities().carries_messages;
  if (why_not_upgraded != nullptr) {
    close_upgrade();
    const std::string_view name = wireup_.platform.upgrade_transport()->name();
    connector_.last_failures_[name] = why_not_upgraded->message;
    if (!carries_messages) connector_.note_failure(name, name, *why_not_upgraded);
  }
  if (!carries_messages) {
    return connector_.skip_route(
        *this, {Status::unreachable, "one side does not allow it (see KEEL_TRANSPORTS)"});
  }
  fire(Event::request_sent);
  send_request();
}

void Connector::Attempt::send_request() {
  connector_.keep_only(this);
  WorkerEndpoint& endpoint = connector_.endpoint_;
  const RemoteWorker* remote = endpoint.remote();
  ConnectRequest request{.epoch = endpoint.epoch(),
                         .previous_epoch = remote == nullptr ? 0 : remote->last_peer_epoch,
                         .budget_bytes = endpoint.initial_credit(),
                         .kept = kept_epochs(remote)};
  request.proof = transcript.proof(connector_.server_.secret, request, connector_.greeting_);
  send(request, connector_.greeting_);
}

void Connector::Attempt::on_accept(const Accept& accept) {
  WorkerEndpoint& endpoint = connector_.endpoint_;
  const Identity& server = connector_.server_;
  if (!same_secret(accept.proof, transcript.proof(server.secret, accept))) {
    return endpoint.end(explain({.reason = Refusal::wrong_key}));
  }
  std::string reason =
      explain_connected(wireup_.platform, lane().transport_name(), connector_.last_failures_);
  if (connector_.queue_ && is_on_port_transport()) {
    wireup_.listener_routes.emplace(std::pair(server.incarnation, endpoint.id), candidate.route);
  }
  if (endpoint.remote() != nullptr) fail_endpoints_peer_dropped(*endpoint.remote(), accept.kept);
  endpoint.open(
      {take_lane(), server.incarnation, accept.epoch, accept.budget_bytes, std::move(reason)});
}

void Connector::Attempt::on_try_again(const Error& error) {
  connector_.hangup_cost_ = 0;
  // The server has too many pending connections, and a standby lane would be one of them.
  connector_.drop_standby();
  // Behind a load balancer the next dial may reach another server, which will do as well.
  if (connector_.queue_ && is_on_port_transport() && connector_.attempts_.size() == 1) {
    connector_.server_.incarnation = {};
    connector_.listener_id_ = 0;
  }
  connector_.redial(*this, error);
}

}  // namespace keel::detail
