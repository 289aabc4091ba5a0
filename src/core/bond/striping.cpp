// Chooses the rail for each chunk of a stream: the one on which it would arrive first.
#include <algorithm>

#include "core/bond/bond.hpp"
#include "proto/protocol.hpp"

namespace keel::detail {
namespace {

// A chunk takes about this long on its rail, so all rails end a transfer at nearly the same time.
constexpr double chunk_seconds = 500e-6;
// A rail that adds less than this share of the fastest is not worth the risk of waiting for it.
constexpr double least_share = 1.0 / 20;
constexpr std::size_t stripes_per_probe = 4;
// A rate limiter lets a first burst through at full speed, so a slow link seems fast at first. A
// rail's speed is believed only after it has delivered this many stripes.
constexpr std::uint64_t stripes_for_trust = 16;

// How much a lane of unknown speed gets at once. It grows with the speed seen so far, so that it
// lasts until the next sample.
std::size_t probe_size(const RailMeter& meter, std::uint32_t stripe_bytes) {
  const auto for_two_periods = static_cast<std::size_t>(
      meter.bytes_per_second() * std::chrono::duration<double>(2 * RailMeter::period).count());
  return std::clamp(for_two_periods, stripes_per_probe * stripe_bytes, stream_chunk_bytes);
}

}  // namespace

// A lane that the server has dialled only stands in for one of the client's, on the same link.
bool Bond::is_rail(const Member& member) const noexcept {
  return has_working_lane() && !member.is_stalled_ && member.name.path.is_dialled_by_client() &&
         member.lane_->transport_name() == transport_name_ &&
         member.lane_->capabilities().stripe_bytes != 0;
}

// In bytes per second, or zero for a lane that may get no payload yet. A program that seldom polls
// never sees a fast rail busy, but may still see that it beats the primary lane.
double Bond::trusted_speed(const Member& member) const noexcept {
  if (!is_rail(member) || !primary_->meter_) return 0;
  const RailMeter& meter = *member.meter_;
  if (&member == primary_) return meter.bytes_per_second();
  if (meter.delivered_bytes() < stripes_for_trust * member.lane_->capabilities().stripe_bytes)
    return 0;
  if (meter.is_measured()) return meter.bytes_per_second();
  const double least = meter.least_bytes_per_second();
  return primary_->meter_->is_measured() && least > primary_->meter_->bytes_per_second() ? least
                                                                                         : 0;
}

// A chunk arrives after (backlog + chunk) / speed. It is that rail's share of the offered bytes, at
// most `chunk_seconds` of its time and at least `stripe_bytes`. If the best rail is blocked, the
// stream waits for it.
Bond::Stripe Bond::choose_stripe(std::size_t offered_bytes) {
  Stripe best{primary_, stream_chunk_bytes};
  const bool has_rails = !has_one_lane() && is_rail(*primary_);
  if (has_rails) measure_rails();
  if (has_rails && !primary_->meter_->is_measured()) {
    // The primary lane may be on a slow management network.
    best.most_bytes = probe_size(*primary_->meter_, primary_->lane_->capabilities().stripe_bytes);
    if (primary_->meter_->backlog_bytes() >= 2 * best.most_bytes) return {};
  } else if (has_rails) {
    double fastest = 0;
    double total = 0;
    for (const Member& member : members_) {
      const double speed = trusted_speed(member);
      fastest = std::max(fastest, speed);
      total += speed;
    }
    double earliest = std::numeric_limits<double>::infinity();
    const auto offered = static_cast<double>(offered_bytes);
    for (Member& member : members_) {
      const double speed = trusted_speed(member);
      if (speed <= least_share * fastest) continue;
      const double stripe = member.lane_->capabilities().stripe_bytes;
      const double size = std::clamp(std::min(speed * chunk_seconds, offered * speed / total),
                                     std::min(stripe, offered), offered);
      const double arrival = (static_cast<double>(member.meter_->backlog_bytes()) + size) / speed;
      if (arrival >= earliest) continue;
      earliest = arrival;
      best = {&member, static_cast<std::size_t>(size)};
    }
  }
  return best.member->is_blocked_ ? Stripe() : best;
}

// Makes the lane owe `size_bytes` from `first` on. False if it is blocked.
bool Bond::start_chunk(Member& member, const ReplayLog::Record& first, std::size_t size_bytes) {
  const auto chunk_bytes = static_cast<std::uint32_t>(size_bytes);
  // A lone lane is never overtaken, so its chunks need no offsets.
  if ((!has_one_lane() || member.send_position_ != first.position) &&
      !member.try_seek({.chunk_bytes = first.stream_offset < no_offset ? chunk_bytes : 0,
                        .position = first.position,
                        .stream_offset = first.stream_offset})) {
    return false;
  }
  member.chunk_ = {first.stream, chunk_bytes};
  member.sent_end_ = std::max(member.sent_end_, first.position + size_bytes);
  if (member.meter_) member.meter_->add_backlog(size_bytes);
  return true;
}

// A new rail carries only padding until its speed is known, so a slow one delays no transfer.
void Bond::measure_rails() {
  const TimePoint now = commons_.platform.now();
  for (Member& member : members_) {
    if (!is_rail(member)) continue;
    const std::uint32_t stripe_bytes = member.lane_->capabilities().stripe_bytes;
    RailMeter& meter = member.meter_ ? *member.meter_ : member.meter_.emplace(stripe_bytes);
    const std::uint32_t owed_bytes = member.chunk_.owed_bytes;
    const std::uint64_t given_bytes = member.bytes_sent_ + owed_bytes;
    meter.sample(now, given_bytes, member.lane_->unacknowledged_bytes() + owed_bytes);
    if (&member == primary_ || trusted_speed(member) > 0) continue;
    const bool is_too_slow =
        meter.is_measured() && primary_->meter_ &&
        meter.bytes_per_second() <= least_share * primary_->meter_->bytes_per_second();
    if (is_too_slow) continue;
    const std::size_t probe_bytes = probe_size(meter, stripe_bytes);
    if (meter.backlog_bytes() >= probe_bytes / 2 || !member.try_seek({.flags = Seek::padding})) {
      continue;
    }
    member.chunk_ = {StreamId{}, static_cast<std::uint32_t>(probe_bytes)};
    meter.add_backlog(probe_bytes);
    send_chunk(member);
  }
  if (!tick_timer_.running())
    start_background_timer<&Bond::on_meter_tick>(tick_timer_, RailMeter::period, *this);
}

void Bond::on_meter_tick() {
  measure_rails();
  const TimePoint now = commons_.platform.now();
  const auto is_moving = [&](const Member& each) {
    return is_rail(each) && each.meter_->is_moving(now);
  };
  if (std::ranges::none_of(members_, is_moving)) tick_timer_.stop();
  resume();  // another rail may have become the best
}

}  // namespace keel::detail
