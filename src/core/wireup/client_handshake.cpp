// The client's side of the handshake on one lane, from the HELLO to the open endpoint.
#include "core/wireup/acceptor.hpp"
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
    case Action::repeat_request:
      connector_.may_be_accepted_ = true;
      // The server's bond may have begun to send packets that are too large for a lane over verbs.
      connector_.may_upgrade_ &= is_upgraded();
      [[fallthrough]];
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

void Connector::Attempt::send_hello() {
  transcript = {.hello = {.client = wireup_.identity.incarnation,
                          .server = connector_.server_.incarnation,
                          .nonce = wireup_.platform.random_value<Token>(),
                          .listener_id = connector_.listener_id_,
                          .serial = ++connector_.last_serial_},
                .challenge = {}};
  transcript.hello.proof = transcript.hello_proof(connector_.server_.secret);
  send(transcript.hello);
}

void Connector::Attempt::request_early() {
  if (!lane().open_early()) return;
  on_writable();
  if (has_unsent()) return;
  fire(Event::request_sent);
  send_request();
}

// An early REQUEST that no data has followed is revoked too, so that the server does not take it
// late.
void Connector::Attempt::end_early() noexcept {
  if (std::exchange(has_early_data, false)) return connector_.endpoint_.end_early();
  if (state_ == State::requested_early) (void)lane().revoke_early();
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
  // Until its first frame, a lane reports a dead path as `unreachable`. After that it says how it
  // has ended, and a redial on a dead path would cost a second `peer_timeout`.
  const LaneEnd::Kind end = lane().how_it_ended().kind;
  const bool is_dead_path =
      end == LaneEnd::Kind::silent && state_ != State::hello_sent &&
      wireup_.platform.now() - start >= wireup_.runtime.config.peer_timeout / 2;
  const bool is_hangup = error.status == Status::peer_failed && !is_dead_path &&
                         connector_.hangup_cost_ < max_hangup_cost;
  Event event = is_hangup ? Event::hung_up : Event::failed;
  if (is_hangup && state_ == State::requested && connector_.bond_ &&
      end != LaneEnd::Kind::closed_by_peer) {
    event = Event::interrupted;
  }
  connector_.endpoint_.fail_if_out_of_memory([&] { fire(event, error); });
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
  const bool has_requested_early = state_ == State::requested_early;
  if (Challenge challenge; reader.read(challenge) && challenge.type == PacketType::challenge &&
                           challenge.server != Token{} && try_step(Event::challenge)) {
    if (has_requested_early) return connector_.keep_only(this);
    transcript.challenge = challenge;
    return on_challenge(reader.rest());
  }
  ConstBytes body;
  if (Upgrade reply; read_upgrade_reply(frame, reply, body) && try_step(Event::upgrade_reply)) {
    return on_upgrade_reply(reply, body);
  }
  reader = Reader(frame);
  if (Accept accept; reader.read(accept) && accept.type == PacketType::accept &&
                     reader.rest().size() == accept.bond.paths_bytes && try_step(Event::accept)) {
    return on_accept(accept, reader.rest());
  }
  reader = Reader(frame);
  if (Admission admission; reader.read(admission) && admission.type == PacketType::admit &&
                           reader.rest().size() <= max_greeting_bytes && try_step(Event::admit)) {
    return on_admission(admission, reader.rest());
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

void Connector::Attempt::apply() {
  fire(Event::apply_sent);
  connector_.keep_only(this);
  connector_.note_applied();
  Application application;
  application.proof =
      transcript.proof(connector_.server_.secret, application, connector_.greeting_);
  send(application, connector_.greeting_);
}

void Connector::Attempt::on_admission(const Admission& admission, ConstBytes answer) {
  WorkerEndpoint& endpoint = connector_.endpoint_;
  Identity& server = connector_.server_;
  if (!same_secret(admission.proof, transcript.proof(server.secret, admission, answer)))
    return endpoint.end(explain({.reason = Refusal::wrong_key}));
  if (admission.is_accepted == 0) {
    Error error = explain({.reason = Refusal::rejected});
    if (!answer.empty()) error.message += ": " + printable(answer);
    return endpoint.end(error);
  }
  endpoint.set_reply(answer);
  connector_.deferring_listener_ = server;
  server = {.secret = transcript.admission_secret(server.secret)};
  connector_.listener_id_ = 0;
  send_hello();
}

void Connector::Attempt::choose_lane() {
  if ((transcript.challenge.flags & Challenge::is_deferred) != 0 && connector_.queue_ &&
      !connector_.deferring_listener_ && is_on_port_transport()) {
    return apply();
  }
  Transport* transport = wireup_.platform.upgrade_transport();
  if (transport == nullptr || !is_on_port_transport() || !connector_.may_upgrade_) {
    return request_on_first_lane(nullptr);
  }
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
  auto offered = transport.offer_upgrade(lane().remote(), 0);
  if (!offered) {
    warn_of_upgrade_limit(wireup_.runtime.config, offered.error());
    return offered.error();
  }
  send_qp_address(connector_.server_.secret, {.kind = Upgrade::Kind::offer},
                  std::move(offered).value());
  return std::nullopt;
}

void Connector::Attempt::on_upgrade_reply(const Upgrade& reply, ConstBytes body) {
  if (!same_secret(reply.proof, transcript.proof(connector_.server_.secret, reply, body))) {
    return fire(Event::failed, explain({.reason = Refusal::wrong_key}));
  }
  if (const auto error = connect_upgrade(reply, body)) fire(Event::upgrade_failed, *error);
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
  const bool is_early = state_ == State::requested_early;
  if (!is_early) connector_.keep_only(this);
  WorkerEndpoint& endpoint = connector_.endpoint_;
  const RemoteWorker* remote = endpoint.remote();
  ConnectRequest request{.is_early = is_early ? std::uint8_t{1} : std::uint8_t{0},
                         .epoch = endpoint.epoch(),
                         .previous_epoch = remote == nullptr ? 0 : remote->last_peer_epoch,
                         .budget_bytes = endpoint.initial_credit(),
                         .kept = kept_epochs(remote),
                         .context = wireup_.context.regions.incarnation()};
  Bytes tail;
  if (wireup_.runtime.config.reconnect && is_on_port_transport() &&
      (transcript.challenge.flags & Challenge::has_bonds) != 0) {
    request.bond_nonce = connector_.prepare_bond();
    request.bond = wireup_.acceptor->offer_bond(lane(), tail);
  }
  append(tail, connector_.greeting_);
  request.proof = transcript.proof(connector_.server_.secret, request, tail);
  send(request, tail);
}

void Connector::Attempt::on_accept(const Accept& accept, ConstBytes paths) {
  WorkerEndpoint& endpoint = connector_.endpoint_;
  const Identity& server = connector_.server_;
  if (!same_secret(accept.proof, transcript.proof(server.secret, accept, paths))) {
    return endpoint.end(explain({.reason = Refusal::wrong_key}));
  }
  std::string reason =
      explain_connected(wireup_.platform, lane().transport_name(), connector_.last_failures_);
  const auto& listener = connector_.deferring_listener_;
  const bool is_handed_over = listener && listener->incarnation != server.incarnation;
  if (connector_.queue_ && is_on_port_transport() && !is_handed_over) {
    wireup_.listener_routes.emplace(std::pair(server.incarnation, endpoint.id), candidate.route);
  }
  WorkerBond* bond = accept.bond.is_wanted != 0 ? connector_.bond_.get() : nullptr;
  if (bond != nullptr) {
    bond->prepare(lane(),
                  {server.incarnation, accept.bond, paths, transcript.hello.serial, is_upgraded(),
                   is_handed_over},
                  0);
    bond->open(take_lane(), {});
  }
  if (endpoint.remote() != nullptr) fail_endpoints_peer_dropped(*endpoint.remote(), accept.kept);
  end_early();
  endpoint.open({.lane = bond != nullptr ? std::move(connector_.bond_) : take_lane(),
                 .bond = bond,
                 .peer_incarnation = server.incarnation,
                 .peer_context = accept.context,
                 .peer_epoch = accept.epoch,
                 .credit_bytes = accept.budget_bytes,
                 .transport_reason = std::move(reason)},
                accept.was_early_claimed != 0);
}

void Connector::Attempt::on_try_again(const Error& error) {
  connector_.hangup_cost_ = 0;
  // The server has too many pending connections, and a standby lane would be one of them. But one
  // that has been admitted is not counted, and its end would be the end of the admission.
  if (!connector_.deferring_listener_) connector_.drop_standby();
  // Behind a load balancer the next dial may reach another server, which will do as well.
  if (connector_.queue_ && is_on_port_transport() && connector_.attempts_.size() == 1 &&
      !connector_.may_be_accepted_) {
    connector_.server_.incarnation = {};
    connector_.listener_id_ = 0;
  }
  connector_.redial(*this, error);
}

}  // namespace keel::detail
