// Opens a bond, joins lanes to it, times its outages, and judges whether its peer has died.
#include "core/wireup/worker_bond.hpp"

#include "core/wireup/join_dialer.hpp"
#include "core/wireup/wireup.hpp"
#include "util/units.hpp"

namespace keel::detail {
namespace {

using namespace std::chrono_literals;

// A firewall may refuse a dial while the peer lives, so the peer gets this long to dial in.
constexpr Duration refusal_grace = 25ms;
constexpr int refusal_grace_round_trips = 4;
// Once the peer has ended its side, its other lanes are read until they are silent for this long.
constexpr Duration drain_time = 25ms;
// A lane that a better one has relieved stays for this long, in case that one fails again.
constexpr Duration spare_lane_time = 1s;

struct DiscardingSink final : LaneSink {
  void on_frame(ConstBytes /*frame*/) override {}
  void on_stream(StreamId /*stream*/, ConstBytes /*piece*/) override {}
  void on_writable() override {}
  void on_failure(const Error& /*error*/) override {}
};

}  // namespace

struct WorkerBond::Recovery {
  explicit Recovery(WorkerBond& bond) noexcept : dialer(bond) {}

  JoinDialer dialer;
  Error cause;                      // of the outage, or of the peer's end
  std::optional<PathId> lost_path;  // whose traffic has yet to find another lane
  Bytes latest_addresses;           // of the lane that has joined last
  TimePoint changed_at;             // when a lane last joined or left
  TimePoint checked_at;
  TimePoint wants_rails_until;
  TimePoint lingers_until = TimePoint::max();
  std::uint64_t received_at_check = 0;  // while it drains

  // The present outage, or else the last.
  TimePoint deadline;
  TimePoint dead_at = TimePoint::max();  // after a refusal, unless the peer shows that it lives
  Duration grace{};                      // zero unless a reset has begun the outage
  TimePoint sign_of_life_since;
  bool has_excused_absence = false;
  /// While the flow stands here with more to send, new lanes have not ended the outage.
  std::optional<std::uint64_t> stuck_at;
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

void WorkerBond::prepare(Lane& lane, const Terms& terms, std::size_t greeting_bytes) {
  peer_incarnation_ = terms.peer_incarnation;
  peer_rdma_ports_ = terms.peer_offer.rdma_ports;
  is_upgraded_ = terms.is_upgraded;
  (is_client_ ? own_serial_ : peer_serial_) = terms.serial;
  peer_paths_ = wireup_.platform.port_transport().accept_paths(lane.addresses(), terms.peer_paths,
                                                               is_client_);
  first_ = std::make_unique<Member>(*this, LaneName::of_first(is_upgraded_, terms.serial),
                                    Bytes(greeting_bytes));
  watch(lane, is_client_ ? terms.serial : 0);
}

void WorkerBond::open(std::unique_ptr<Lane> lane, ConstBytes greeting) noexcept {
  if (!is_published()) publish();
  std::ranges::copy(greeting, first_->greeting().begin());
  add_first(std::move(first_), std::move(lane));
  fire(Event::restored);
}

// `own_serial` is zero unless this side has dialled the lane.
void WorkerBond::watch(Lane& lane, std::uint64_t own_serial) {
  const bool is_stuck = recovery_ && recovery_->stuck_at;
  const bool has_other_paths = peer_paths_.has_other_links || is_upgraded_;
  lane.report_stalls(has_other_paths || is_stuck ? StallReports::fast : StallReports::slow);
  if (own_serial != 0 && !peer_paths_.can_be_dialled) {
    lane.redial_if_lost(bytes_of(make_hello(++own_serial_)));
  }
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

bool WorkerBond::may_reopen(const LaneName& name) const noexcept {
  const bool is_open = state_ == State::connected || state_ == State::reconnecting;
  return is_open && !is_client_ && received() == 0 && acknowledged() == 0 &&
         is_fresh(name.serial) && (is_upgraded_ || !name.path.is_upgraded());
}

void WorkerBond::reopen(std::unique_ptr<Lane>&& lane, const LaneName& name, Bytes greeting) {
  auto member = std::make_unique<Member>(*this, name, std::move(greeting));
  if (!recovery_) recovery_ = std::make_unique<Recovery>(*this);
  watch(*lane, 0);
  is_upgraded_ = name.path.is_upgraded();
  peer_serial_ = name.serial;
  restart(std::move(member), std::move(lane));
  after_join(name, {});
}

bool WorkerBond::may_join(const LaneName& name, bool is_upgraded) const noexcept {
  const bool is_open = state_ == State::connected || state_ == State::reconnecting;
  return is_open && name.path.is_valid() && name.path.is_clients() != is_client_ &&
         name.path.is_upgraded() == is_upgraded && (is_upgraded_ || !is_upgraded) &&
         !is_superseded(name);
}

void WorkerBond::join(std::unique_ptr<Lane>&& lane, const LaneName& name,
                      std::uint64_t peer_received, Bytes greeting) {
  const bool has_dialled = name.path.is_clients() == is_client_;
  auto member = std::make_unique<Member>(*this, name, std::move(greeting));
  if (!recovery_) recovery_ = std::make_unique<Recovery>(*this);
  Recovery& recovery = *recovery_;
  const Bytes addresses = lane->addresses();
  recovery.latest_addresses.reserve(addresses.size());
  if (state_ == State::reconnecting) {
    const bool is_stuck = peer_received == acknowledged() && position() > acknowledged();
    recovery.stuck_at = is_stuck ? std::optional(acknowledged()) : std::nullopt;
  }
  watch(*lane, has_dialled ? name.serial : 0);
  if (!has_dialled) peer_serial_ = std::max(peer_serial_, name.serial);
  if (primary() != nullptr && primary()->name.path == name.path) recovery.lost_path = name.path;
  add(std::move(member), std::move(lane), peer_received);
  after_join(name, addresses);
}

void WorkerBond::after_join(const LaneName& name, ConstBytes addresses) noexcept {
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
  fail_if_out_of_memory([this] {
    if (!recovery_) recovery_ = std::make_unique<Recovery>(*this);
  });
  return !is_closed();
}

void WorkerBond::on_lane_lost(const Member& member, bool has_carried, const Error& error,
                              const LaneEnd& end) {
  const bool has_peer_ended = end.kind == LaneEnd::Kind::closed_by_peer;
  if ((has_peer_ended || state_ == State::draining) && members().empty()) {
    return fail(state_ == State::draining ? recovery_->cause : error);
  }
  if (has_peer_ended) return on_peer_ended(error);
  if (state_ == State::draining || !try_start_recovery()) return;
  wireup_.runtime.log(has_carried ? LogLevel::info : LogLevel::debug, "has lost a lane to {}: {}",
                      worker_name(peer_incarnation_), error.message);
  if (has_carried) recovery_->lost_path = member.name.path;
  if (!has_working_lane()) recovery_->cause = copy_error(error);
  if (has_carried) recovery_->dialer.note_lost(member.name.path);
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
  update_health({.silence = std::max(silence, Duration(1))});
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
  ++(lost->is_like(primary()->name.path) ? counters.reconnects : counters.failovers);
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
      return start_timer<&WorkerBond::check>(timer_, drain_time, *this);
  }
}

// `peer_timeout` counts from the last real progress, which a lane that only joins does not make.
void WorkerBond::start_outage(const LaneEnd& end) noexcept {
  Recovery& recovery = *recovery_;
  const Duration timeout = wireup_.runtime.config.peer_timeout;
  const TimePoint now = wireup_.platform.now();
  const TimePoint start = now - std::min(end.silence, timeout);
  const bool goes_on = std::exchange(recovery.stuck_at, std::nullopt) == acknowledged() &&
                       start <= recovery.changed_at + timeout / 8;
  if (goes_on && now >= recovery.deadline - timeout / 8) return give_up();
  if (!goes_on) {
    // A worker that has been computing learns of the outage late, and still gets to dial.
    recovery.deadline = std::max(start + timeout - timeout / 64, now + timeout / 16);
    recovery.has_excused_absence = false;
  }
  const bool is_reset = end.silence == Duration::zero();
  recovery.grace =
      is_reset ? refusal_grace + refusal_grace_round_trips * end.round_trip : Duration::zero();
  recovery.dead_at = TimePoint::max();
  recovery.checked_at = recovery.sign_of_life_since = now;
  recovery.dialer.start_outage(is_reset ? recovery.lost_path : std::nullopt);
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
  if (!members().empty() || signs_of_life_ != 0 || recovery.grace == Duration::zero()) return;
  const TimePoint now = wireup_.platform.now();
  TimePoint dead_at = is_client_ ? now : recovery.changed_at + recovery.grace;
  if (awaits_others) dead_at = now + recovery.grace;
  if (recovery.dead_at == TimePoint::max()) {
    recovery.cause = make_error(Status::peer_failed, "{}, and its worker is gone ({})",
                                recovery.cause.message, error.message);
  }
  recovery.dead_at = std::min(recovery.dead_at, dead_at);
}

void WorkerBond::add_sign_of_life() noexcept {
  if (signs_of_life_++ != 0 || !recovery_) return;
  recovery_->sign_of_life_since = wireup_.platform.now();
  recovery_->dead_at = TimePoint::max();
}

void WorkerBond::remove_sign_of_life(Duration silence) noexcept {
  if (signs_of_life_ == 0 || --signs_of_life_ != 0 || state_ != State::reconnecting) return;
  const Duration timeout = wireup_.runtime.config.peer_timeout;
  const TimePoint until = wireup_.platform.now() - silence;
  const Duration pause = std::max(until - recovery_->sign_of_life_since, Duration::zero());
  recovery_->deadline = pause >= timeout ? until + timeout : recovery_->deadline + pause;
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
  if (!recovery_ && !try_allocating([this] { recovery_ = std::make_unique<Recovery>(*this); })) {
    return;
  }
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
    return start_timer<&WorkerBond::check>(timer_, drain_time, *this);
  }
  TimePoint next = recovery.lingers_until;
  fail_if_out_of_memory([&] {
    next = std::min(
        next, recovery.dialer.dial(now < recovery.wants_rails_until, recovery.latest_addresses));
  });
  if (state_ == State::reconnecting) next = std::min(next, check_outage(now));
  if (state_ == State::connected) next = std::min(next, retire_spare_lanes(now));
  timer_.stop();
  if (!is_closed() && next != TimePoint::max()) {
    start_timer<&WorkerBond::check>(timer_, next - now, *this);
  }
}

TimePoint WorkerBond::check_outage(TimePoint now) noexcept {
  Recovery& recovery = *recovery_;
  const Duration short_time = wireup_.runtime.config.peer_timeout / 8;
  const bool was_absent = now - std::exchange(recovery.checked_at, now) > short_time;
  if (signs_of_life_ != 0) return TimePoint::max();
  if (now >= recovery.dead_at) fail(recovery.cause);
  if (now >= recovery.deadline && was_absent &&
      !std::exchange(recovery.has_excused_absence, true)) {
    recovery.deadline = now + short_time;
  }
  if (now >= recovery.deadline) give_up();
  return std::min({recovery.deadline, recovery.dead_at, now + short_time / 2});
}

// Only the client does this, so the two sides never each keep another lane.
TimePoint WorkerBond::retire_spare_lanes(TimePoint now) noexcept {
  const Recovery& recovery = *recovery_;
  TimePoint next = TimePoint::max();
  for (auto each = members().begin(); is_client_ && !is_closed() && each != members().end();) {
    Member& member = *each++;
    if (&member == primary()) continue;
    TimePoint until = recovery.changed_at + spare_lane_time;
    if (is_rail(member)) until = std::max(until, recovery.wants_rails_until);
    if (now >= until) {
      retire(member);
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
  if (acknowledged() == position() || wireup_.loop.has_stopped() || !try_start_recovery() ||
      state_ == State::draining) {
    close();
    return wireup_.loop.retire(std::move(self));
  }
  (void)self.release();
  for (const Member& member : members()) member.lane().stop_rdma();
  is_upgraded_ = false;
  recovery_->wants_rails_until = {};
  recovery_->lingers_until = wireup_.platform.now() + wireup_.runtime.config.peer_timeout;
  ask_for_ack();
  check_soon();
}

void WorkerBond::on_all_acknowledged() {
  if (recovery_ && recovery_->lingers_until != TimePoint::max()) close();
}

void WorkerBond::close() {
  if (state_ == State::ended) return;
  fire(Event::lost);
  Bond::close();
  timer_.stop();
  if (is_published()) wireup_.bonds.bonds_.erase(wireup_.bonds.bonds_.iterator_to(*this));
  if (!recovery_) return;
  recovery_->dialer.stop();
  if (recovery_->lingers_until != TimePoint::max())
    wireup_.loop.retire(std::unique_ptr<Lane>(this));
}

std::vector<LaneInfo> WorkerBond::describe_lanes() const {
  std::vector<LaneInfo> lanes = Bond::describe_lanes();
  if (recovery_) recovery_->dialer.describe(lanes);
  return lanes;
}

}  // namespace keel::detail
