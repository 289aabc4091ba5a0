// The dialling side of the handshake on one further lane, from the HELLO to the JOINED.
#include "core/wireup/join_dialer.hpp"
#include "core/wireup/wireup.hpp"
#include "util/scope.hpp"

namespace keel::detail {

JoinDialer::Attempt::Attempt(JoinDialer& dialer, const Candidate& candidate, JoinRoute&& its_route,
                             std::uint64_t its_round, std::unique_ptr<Lane>&& dialled) noexcept
    : HandshakeLane(std::move(dialled)),
      path(candidate.id),
      route(std::move(its_route)),
      round(its_round),
      dialer_(dialer),
      bond_(dialer.bond_),
      wireup_(dialer.bond_.wireup_),
      own_port_(candidate.own_port),
      peer_port_(candidate.peer_port) {
  lane().report_stalls(StallReports::slow);
}

bool JoinDialer::Attempt::try_step(Event event) noexcept {
  return wireup_.runtime.try_step<ClientHandshake>(state_, event, transcript.hello.serial)
      .has_value();
}

void JoinDialer::Attempt::set_sign_of_life(bool is_sign, Duration silence) noexcept {
  if (std::exchange(is_sign_of_life_, is_sign) == is_sign) return;
  is_sign ? bond_.pause_peer_timeout() : bond_.resume_peer_timeout(silence);
}

void JoinDialer::Attempt::drop(Duration silence) noexcept {
  if (state_ != State::done) (void)try_step(Event::lost);
  set_sign_of_life(false, silence);
  leave_place();
  reset();
  unlist<Attempt>(*this);
  wireup_.loop.retire(std::unique_ptr<Attempt>(this));
}

void JoinDialer::Attempt::drop_others_on_path() noexcept {
  dialer_.drop_attempts([this](const Attempt& each) { return each.path == path && &each != this; });
}

void JoinDialer::Attempt::fail(const Error& error, bool is_refused, Duration silence) noexcept {
  (void)try_step(Event::failed);
  drop(silence);
  dialer_.on_failed(path, route, error, is_refused);
  bond_.check();
}

void JoinDialer::Attempt::on_writable() {
  if (!std::exchange(is_connected_, true) && route.is_direct) {
    leave_place();
    set_sign_of_life(true);
    if (route.is_join_port && state_ == State::hello_sent) {
      drop_others_on_path();
    } else if (dialer_.paths_.find(path)->second.has_join_port_refused) {
      distrust();
    }
  }
  HandshakeLane::on_writable();
}

void JoinDialer::Attempt::on_stalled(Duration silence) {
  fail(make_error(Status::unreachable, "{} has stalled", route.route.name), false, silence);
}

void JoinDialer::Attempt::on_failure(const Error& error) {
  const LaneEnd end = lane().how_it_ended();
  fail(error, end.kind == LaneEnd::Kind::refused, end.silence);
}

void JoinDialer::Attempt::on_frame(ConstBytes frame) {
  bond_.fail_if_out_of_memory([&] { on_packet(frame); });
}

void JoinDialer::Attempt::on_packet(ConstBytes frame) {
  if (Refuse refuse; Reader(frame).read_last(refuse) && refuse.type == PacketType::refuse) {
    return on_refuse(refuse);
  }
  Challenge challenge;
  if (Reader(frame).read_last(challenge) && challenge.type == PacketType::challenge &&
      challenge.server == transcript.hello.server && try_step(Event::challenge)) {
    transcript.challenge = challenge;
    return on_challenge();
  }
  ConstBytes body;
  if (Upgrade reply; read_upgrade_reply(frame, reply, body) && try_step(Event::upgrade_reply)) {
    set_sign_of_life(false);  // the test of the path waits for no program
    if (!same_secret(reply.proof, transcript.proof(bond_.keys.secret, reply, body))) {
      return fail(explain({.reason = Refusal::wrong_key}));
    }
    if (const auto error = connect_upgrade(reply, body)) fail(*error);
    return;
  }
  if (Join joined; Reader(frame).read_last(joined) && joined.type == PacketType::joined &&
                   same_secret(joined.proof, transcript.proof(bond_.keys.secret, joined)) &&
                   state_ == State::requested) {
    return on_joined(joined);
  }
  fail({Status::protocol_error, "it does not follow Keel's handshake"});
}

void JoinDialer::Attempt::on_refuse(const Refuse& refuse) noexcept {
  const Error error = or_out_of_memory([&] { return explain(refuse); });
  if (refuse.reason == Refusal::ended) return bond_.on_peer_ended(error);
  fail(error, refuse.reason == Refusal::wrong_worker);
}

void JoinDialer::Attempt::on_challenge() {
  leave_place();
  drop_others_on_path();
  set_sign_of_life(route.is_direct);  // a proxy might stop forwarding from here on
  const std::uint8_t flags = transcript.challenge.flags;
  if (!path.is_upgraded() && (flags & Challenge::introduction_only) == 0) {
    (void)try_step(Event::request_sent);
    return send_join();
  }
  if (!path.is_upgraded() || (flags & Challenge::has_rdma) == 0) {
    return fail({Status::unreachable, "the peer does not allow that transport"});
  }
  auto offered = wireup_.platform.upgrade_transport()->offer_upgrade(lane().remote(), own_port_);
  if (!offered) return fail(offered.error());
  (void)try_step(Event::offer_sent);
  send_qp_address(bond_.keys.secret, {.kind = Upgrade::Kind::offer, .port = peer_port_},
                  std::move(offered).value());
}

void JoinDialer::Attempt::on_upgrade_tested(const std::optional<Error>& error) {
  if (error) return fail(*error);
  if (!try_step(Event::upgrade_works)) return;
  switch_to_upgrade();
  lane().report_stalls(StallReports::slow);
  bond_.fail_if_out_of_memory([this] { send_join(); });
}

void JoinDialer::Attempt::send_join() {
  Join join{.path = path, .received = bond_.received()};
  join.proof = transcript.proof(bond_.keys.secret, join);
  send(join);
}

void JoinDialer::Attempt::on_joined(const Join& joined) {
  (void)try_step(Event::accept);
  // The attempt leaves first, so that the bond finds no dial under way on this path.
  unlist<Attempt>(*this);
  const ScopeExit retire([this] { drop(); });
  set_sign_of_life(false);
  bond_.join(std::move(owned_lane()), {path, transcript.hello.serial}, joined.received, {});
}

}  // namespace keel::detail
