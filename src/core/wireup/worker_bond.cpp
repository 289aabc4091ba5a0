// Opens a bond, joins lanes to it, times its outages, and judges whether its peer has died.
#include "core/wireup/worker_bond.hpp"

#include "core/wireup/join_dialer.hpp"
#include "core/wireup/wireup.hpp"
#include "proto/link/outage_clock.hpp"
#include "util/units.hpp"

namespace keel::detail {
namespace {

using namespace std::chrono_literals;

// A client's firewall may refuse the server's dial, so the client gets this long to dial in.
constexpr Duration refusal_grace = 25ms;
constexpr int refusal_grace_round_trips = 4;
// Once the peer has ended its side, its other lanes are read until they are silent for this long.
constexpr Duration drain_time = 25ms;
// A lane that a better one has relieved stays for this long, in case that one fails again.
constexpr Duration spare_lane_time = 1s;
// If both sides have dialled the same way, one lane stays only until its bytes are acknowledged.
constexpr Duration twin_lane_time = 75ms;
constexpr Duration longest_idle_dialling = 1min;

struct DiscardingSink final : LaneSink {
  void on_frame(ConstBytes /*frame*/) override {}
  void on_stream(StreamId /*stream*/, ConstBytes /*piece*/) override {}
  void on_writable() override {}
  void on_failure(const Error& /*error*/) override {}
};

}  // namespace

struct WorkerBond::Recovery {
  explicit Recovery(WorkerBond& bond) noexcept
      : dialer(bond), clock(bond.wireup_.runtime.config.peer_timeout) {}

  JoinDialer dialer;
  OutageClock clock;
  Error cause;                      // of the outage, or of the peer's end
  std::optional<PathId> lost_path;  // whose traffic has yet to find another lane
  std::optional<Duration> grace;    // only if a reset has begun the outage
  Bytes latest_addresses;           // of the lane that has joined last
  TimePoint changed_at;             // when a lane last joined or left
  std::uint64_t traffic = 0;        // in both flows, as seen at `busy_at`
  TimePoint busy_at;
  bool is_dormant = false;  // it dials nothing until there is traffic again
  TimePoint wants_rails_until;
  TimePoint lingers_until = TimePoint::max();
  std::uint64_t received_at_check = 0;  // while it drains
};

BondKeys::BondKeys(const Token& endpoint_secret, const Token& nonce, bool is_client)
    : id(keyed_hash(nonce, {bytes_of("bond")})),
      secret(keyed_hash(endpoint_secret, {bytes_of("bond"), bytes_of(nonce)})) {
  if (is_client) id = peer_id();
}

Token BondKeys::peer_id() const noexcept {
  Token other = id;
  other[0] ^= std::byte{1};
  return other;
}

WorkerBond::WorkerBond(Wireup& wireup, const BondKeys& own_keys, bool is_client) noexcept
    : Bond(wireup.bond_commons), keys(own_keys), wireup_(wireup), is_client_(is_client) {}

WorkerBond::~WorkerBond() { KEEL_ASSERT(!is_published()); }

void WorkerBond::publish() noexcept { wireup_.bonds.bonds_.insert(*this); }

void WorkerBond::prepare(Lane& lane, const Terms& terms, std::size_t handshake_reply_bytes) {
  peer_incarnation_ = terms.peer_incarnation;
  peer_rdma_ports_ = terms.peer_offer.rdma_ports;
  is_upgraded_ = terms.is_upgraded;
  (is_client_ ? own_serial_ : peer_serial_) = terms.serial;
  peer_paths_ = wireup_.platform.port_transport().accept_paths(lane.addresses(), terms.peer_paths,
                                                               is_client_ && !terms.is_handed_over);
  first_ = std::make_unique<Member>(*this, LaneId::of_first(is_upgraded_, terms.serial),
                                    Bytes(handshake_reply_bytes));
  configure(lane, is_client_);
}

void WorkerBond::open(std::unique_ptr<Lane> lane, ConstBytes handshake_reply) noexcept {
  if (!is_published()) publish();
  std::ranges::copy(handshake_reply, first_->handshake_reply().begin());
  add_first(std::move(first_), std::move(lane));
  fire(Event::restored);
}

void WorkerBond::configure(Lane& lane, bool has_dialled) {
  const bool is_on_trial = recovery_ && recovery_->clock.has_unconfirmed_rejoin();
  const bool has_other_paths = peer_paths_.has_other_links || is_upgraded_;
  lane.report_stalls(has_other_paths || is_on_trial ? StallReports::fast : StallReports::slow);
  // The transport gets a HELLO to send if this lane breaks while the program computes.
  if (has_dialled && !peer_paths_.can_be_dialled) {
    lane.redial_if_lost(bytes_of(make_hello(++own_serial_)));
  }
}

WorkerBond::Recovery& WorkerBond::ensure_recovery() {
  if (!recovery_) recovery_ = std::make_unique<Recovery>(*this);
  return *recovery_;
}

bool WorkerBond::is_lingering() const noexcept {
  return recovery_ && recovery_->lingers_until != TimePoint::max();
}

Hello WorkerBond::make_hello(std::uint64_t serial) {
  Transcript transcript{{.client = wireup_.identity.incarnation,
                         .server = peer_incarnation_,
                         .nonce = wireup_.platform.random_value<Token>(),
                         .bond = keys.peer_id(),
                         .serial = serial},
                        {}};
  transcript.hello.proof = transcript.hello_proof(keys.secret);
  return transcript.hello;
}

bool WorkerBond::may_reopen(const LaneId& name) const noexcept {
  return is_open() && !is_client_ && received() == 0 && acknowledged() == 0 &&
         is_fresh(name.serial) && (is_upgraded_ || !name.path.is_upgraded());
}

void WorkerBond::reopen(std::unique_ptr<Lane>&& lane, const LaneId& name, Bytes handshake_reply) {
  auto member = std::make_unique<Member>(*this, name, std::move(handshake_reply));
  ensure_recovery();
  configure(*lane, false);
  is_upgraded_ = name.path.is_upgraded();
  peer_serial_ = name.serial;
  restart(std::move(member), std::move(lane));
  after_join(name, {});
}

bool WorkerBond::may_join(const LaneId& name, bool is_upgraded) const noexcept {
  return is_open() && name.path.is_valid() && name.path.is_dialled_by_client() != is_client_ &&
         name.path.is_upgraded() == is_upgraded && (is_upgraded_ || !is_upgraded) &&
         !is_superseded(name);
}

void WorkerBond::join(std::unique_ptr<Lane>&& lane, const LaneId& name, std::uint64_t peer_received,
                      Bytes handshake_reply) {
  const bool has_dialled = name.path.is_dialled_by_client() == is_client_;
  auto member = std::make_unique<Member>(*this, name, std::move(handshake_reply));
  Recovery& recovery = ensure_recovery();
  const Bytes addresses = lane->addresses();
  recovery.latest_addresses.reserve(addresses.size());
  if (state_ == State::reconnecting) {
    const bool is_stuck = peer_received == acknowledged() && flow_position() > acknowledged();
    recovery.clock.note_rejoin(wireup_.platform.now(),
                               is_stuck ? std::optional(acknowledged()) : std::nullopt);
  }
  configure(*lane, has_dialled);
  if (!has_dialled) peer_serial_ = std::max(peer_serial_, name.serial);
  if (primary() != nullptr && primary()->name.path == name.path) recovery.lost_path = name.path;
  add_joined(std::move(member), std::move(lane), peer_received);
  after_join(name, addresses);
}

void WorkerBond::after_join(const LaneId& name, ConstBytes addresses) noexcept {
  if (is_closed()) return;
  recovery_->latest_addresses.assign(addresses.begin(), addresses.end());
  recovery_->dialer.note_joined(name.path);
  if (const Member* member = member_on(name.path)) {
    (void)try_allocating([&] {
      wireup_.runtime.log(LogLevel::info, "a lane to {} has joined, on {} to {}",
                          worker_name(peer_incarnation_), member->lane().transport_name(),
                          member->lane().remote());
    });
  }
  update_health({});
}

bool WorkerBond::try_start_recovery() noexcept {
  fail_if_out_of_memory([this] { ensure_recovery(); });
  return !is_closed();
}

void WorkerBond::on_lane_lost(const Member& member, bool was_in_use, const Error& error,
                              const LaneEnd& end) {
  const bool has_peer_ended =
      end.kind == LaneEnd::Kind::closed_by_peer ||
      (end.kind == LaneEnd::Kind::closed_perhaps_by_proxy && peer_paths_.has_no_proxy);
  if ((has_peer_ended || state_ == State::draining) && members().empty()) {
    return fail(state_ == State::draining ? recovery_->cause : error);
  }
  if (has_peer_ended) return on_peer_ended(error);
  if (state_ == State::draining || !try_start_recovery()) return;
  wireup_.runtime.log(was_in_use ? LogLevel::info : LogLevel::debug, "has lost a lane to {}: {}",
                      worker_name(peer_incarnation_), error.message);
  if (was_in_use) {
    recovery_->lost_path = member.name.path;
    recovery_->dialer.note_lost(member.name.path);
  }
  if (!has_working_lane()) recovery_->cause = copy_error(error);
  update_health(end);
}

void WorkerBond::on_lane_changed(Duration silence) {
  if (state_ == State::draining || !try_start_recovery()) return;
  recovery_->lost_path.reset();
  if (!has_working_lane()) {
    recovery_->lost_path = primary()->name.path;
    recovery_->cause =
        make_error(Status::peer_failed,
                   "its data is not acknowledged: the link or the peer's host is down, or the path "
                   "drops packets; check the path's MTU and its firewalls");
  }
  update_health({LaneEnd::Kind::silent, silence});
}

void WorkerBond::update_health(const LaneEnd& end) noexcept {
  if (state_ == State::connected && !has_working_lane()) fire(Event::outage, end);
  if (state_ == State::reconnecting && has_working_lane()) fire(Event::restored);
  if (is_closed()) return;
  recovery_->changed_at = wireup_.platform.now();
  if (has_working_lane()) count_recovery();
  check();
}

void WorkerBond::count_recovery() noexcept {
  const std::optional<PathId> lost = std::exchange(recovery_->lost_path, std::nullopt);
  if (!lost) return;
  Counters& counters = wireup_.runtime.counters;
  ++(lost->has_same_ends(primary()->name.path) ? counters.reconnects : counters.failovers);
}

void WorkerBond::fire(Event event, const LaneEnd& end) noexcept {
  switch (wireup_.runtime.step<BondHealth>(state_, event, std::to_integer<int>(keys.id[1]))) {
    case BondHealth::Action::none:
      return;
    case BondHealth::Action::start_outage:
      return start_outage(end);
    case BondHealth::Action::end_outage:
      return recovery_->dialer.end_outage();
    case BondHealth::Action::drain:
      recovery_->dialer.stop();
      recovery_->received_at_check = received();
      return start_background_timer<&WorkerBond::check>(timer_, drain_time, *this);
  }
}

void WorkerBond::start_outage(const LaneEnd& end) noexcept {
  Recovery& recovery = *recovery_;
  if (!recovery.clock.start(wireup_.platform.now(), end.silence, acknowledged())) return give_up();
  const bool is_reset = end.kind != LaneEnd::Kind::silent;
  recovery.grace.reset();
  if (is_reset) recovery.grace = refusal_grace + refusal_grace_round_trips * end.round_trip;
  recovery.dialer.start_outage(recovery.lost_path, is_reset);
}

void WorkerBond::on_peer_ended(const Error& error) noexcept {
  if (members().empty()) return fail(error);
  if (state_ == State::draining || !try_start_recovery()) return;
  recovery_->cause = copy_error(error);
  fire(Event::peer_ended);
}

// A process that dies with unread input resets its connections, and its ports then refuse dials.
void WorkerBond::on_refused(const Error& error, bool awaits_others) noexcept {
  Recovery& recovery = *recovery_;
  if (!members().empty() || timeout_pauses_ != 0 || !recovery.grace) return;
  const TimePoint now = wireup_.platform.now();
  TimePoint dead_at = is_client_ ? now : recovery.changed_at + *recovery.grace;
  if (awaits_others) dead_at = now + *recovery.grace;
  if (recovery.clock.presume_dead(dead_at)) {
    recovery.cause = make_error(Status::peer_failed, "{}, and its worker is gone ({})",
                                recovery.cause.message, error.message);
  }
}

// With only one link, the server needs no dial of its own beside the client's.
bool WorkerBond::add_incoming_join() noexcept {
  pause_peer_timeout();
  ++incoming_joins_;
  if (recovery_ && awaits_clients_join()) recovery_->dialer.stop_unanswered();
  return incoming_joins_ == 1;
}

void WorkerBond::remove_incoming_join(Duration silence) noexcept {
  if (incoming_joins_ == 0) return;
  --incoming_joins_;
  resume_peer_timeout(silence);
}

void WorkerBond::pause_peer_timeout() noexcept {
  if (timeout_pauses_++ == 0 && recovery_) recovery_->clock.pause(wireup_.platform.now());
}

void WorkerBond::resume_peer_timeout(Duration silence) noexcept {
  if (timeout_pauses_ == 0 || --timeout_pauses_ != 0 || state_ != State::reconnecting) return;
  recovery_->clock.resume(wireup_.platform.now() - silence);
  check_soon();
}

void WorkerBond::give_up() noexcept {
  const std::string_view last_dial = recovery_->dialer.last_failure();
  fail(make_error(Status::peer_failed,
                  "{}; no path has worked again within {:g} s (the setting peer_timeout){}{}",
                  recovery_->cause.message,
                  std::chrono::duration<double>(wireup_.runtime.config.peer_timeout).count(),
                  last_dial.empty() ? "" : ", and the last dial said: ", last_dial));
}

void WorkerBond::on_streaming() noexcept {
  if (!is_client_ || !peer_paths_.has_other_links) return;
  // Rails only add speed, so it is no failure if there is no memory for them.
  if (!try_allocating([this] { ensure_recovery(); })) return;
  const TimePoint now = wireup_.platform.now();
  const TimePoint until = now + wireup_.runtime.config.peer_timeout;
  if (std::exchange(recovery_->wants_rails_until, until) <= now && state_ == State::connected) {
    check_soon();
  }
}

// Does what is due, and sets the timer for what is due next.
void WorkerBond::check() noexcept {
  Recovery& recovery = *recovery_;
  const TimePoint now = wireup_.platform.now();
  if (now >= recovery.lingers_until) return close();
  if (state_ == State::draining) {
    if (std::exchange(recovery.received_at_check, received()) == received()) {
      return fail(recovery.cause);
    }
    return start_background_timer<&WorkerBond::check>(timer_, drain_time, *this);
  }
  TimePoint next = recovery.lingers_until;
  fail_if_out_of_memory([&] {
    if (is_dormant(now)) return;
    next = std::min(
        next, recovery.dialer.dial(now < recovery.wants_rails_until, recovery.latest_addresses));
  });
  if (state_ == State::reconnecting) next = std::min(next, check_outage(now));
  if (state_ == State::connected) next = std::min(next, retire_spare_lanes(now));
  timer_.stop();
  if (!is_closed() && next != TimePoint::max()) {
    start_background_timer<&WorkerBond::check>(timer_, next - now, *this);
  }
}

TimePoint WorkerBond::check_outage(TimePoint now) noexcept {
  const bool is_paused = timeout_pauses_ != 0;
  const OutageClock::Verdict verdict = recovery_->clock.check(now, is_paused);
  if (verdict == OutageClock::Verdict::peer_is_gone) fail(recovery_->cause);
  if (verdict == OutageClock::Verdict::timed_out) give_up();
  return is_paused ? TimePoint::max() : recovery_->clock.next_check();
}

// Only the client closes spare lanes. If both sides did, each might close the lane that the other
// keeps.
TimePoint WorkerBond::retire_spare_lanes(TimePoint now) noexcept {
  const Recovery& recovery = *recovery_;
  TimePoint next = TimePoint::max();
  for (auto each = members().begin(); is_client_ && !is_closed() && each != members().end();) {
    Member& member = *each++;
    if (&member == primary()) continue;
    const bool is_twin = member.name.path.has_same_ends(primary()->name.path);
    TimePoint until = recovery.changed_at + (is_twin ? twin_lane_time : spare_lane_time);
    if (is_rail(member)) until = std::max(until, recovery.wants_rails_until);
    if (now >= until) {
      close_spare_lane(member);
    } else {
      next = std::min(next, until);
    }
  }
  return next;
}

// The peer may not have the CLOSE_ACK yet. But its access to this worker's memory ends at once.
void WorkerBond::linger(std::unique_ptr<Lane> self) noexcept {
  static DiscardingSink discard;
  set_sink(discard);
  if (acknowledged() == flow_position() || wireup_.loop.has_stopped() || !try_start_recovery() ||
      state_ == State::draining) {
    close();
    return wireup_.loop.retire(std::move(self));
  }
  (void)self.release();
  for (const Member& member : members()) member.lane().stop_rdma();
  recovery_->dialer.stop();  // an attempt may have QPs
  is_upgraded_ = false;      // so that no lane over verbs is dialled or joined again
  recovery_->wants_rails_until = {};
  recovery_->lingers_until = wireup_.platform.now() + wireup_.runtime.config.peer_timeout;
  ask_for_ack();
  check_soon();
}

void WorkerBond::on_ack() {
  if (!recovery_) return;
  if (is_lingering() && acknowledged() == flow_position()) return close();
  if (recovery_->is_dormant && state_ == State::connected &&
      recovery_->traffic != flow_position() + received())
    check_soon();
}

// An idle endpoint needs no better lane, and many of them would flood a broken path with dials.
bool WorkerBond::is_dormant(TimePoint now) noexcept {
  Recovery& recovery = *recovery_;
  const std::uint64_t traffic = flow_position() + received();
  if (std::exchange(recovery.traffic, traffic) != traffic) recovery.busy_at = now;
  recovery.is_dormant =
      state_ == State::connected &&
      now - std::max(recovery.busy_at, recovery.changed_at) >= longest_idle_dialling;
  return recovery.is_dormant;
}

void WorkerBond::close() {
  if (state_ == State::ended) return;
  fire(Event::lost);
  Bond::close();
  timer_.stop();
  if (is_published()) wireup_.bonds.bonds_.erase(wireup_.bonds.bonds_.iterator_to(*this));
  if (!recovery_) return;
  recovery_->dialer.stop();
  if (is_lingering()) wireup_.loop.retire(std::unique_ptr<Lane>(this));
}

std::vector<LaneInfo> WorkerBond::describe_lanes() const {
  std::vector<LaneInfo> lanes = Bond::describe_lanes();
  if (recovery_) recovery_->dialer.describe(lanes);
  return lanes;
}

}  // namespace keel::detail
