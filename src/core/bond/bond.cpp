// Adds lanes to a bond and takes them out, and chooses its primary lane.
#include "core/bond/bond.hpp"

#include <algorithm>

namespace keel::detail {
namespace {

// A peer that has streamed this many stripes is worth further rails.
constexpr std::uint64_t stripes_for_rails = 32;

}  // namespace

Bond::~Bond() { members_.clear_and_dispose(std::default_delete<Member>()); }

void Bond::insert(std::unique_ptr<Member> member, std::unique_ptr<Lane> lane) noexcept {
  member->lane_ = std::move(lane);
  member->lane_->set_sink(*member);
  const PathId path = member->name.path;
  if (path == PathId() && member->lane_->capabilities().has_rdma) rdma_ = member->lane_.get();
  if (!member->handshake_reply_.empty() && member->try_send_whole(member->handshake_reply_)) {
    member->handshake_reply_ = Bytes();
  }
  const auto next =
      std::ranges::find_if(members_, [&](const Member& each) { return path < each.name.path; });
  members_.insert(next, *member.release());
  choose_primary();
}

void Bond::add_first(std::unique_ptr<Member> member, std::unique_ptr<Lane> lane) noexcept {
  capabilities_ = lane->capabilities();
  capabilities_.replays_streams = true;
  member->send_position_ = member->receive_position_ = 0;
  insert(std::move(member), std::move(lane));
  unsent_ack_.reset();
}

void Bond::restart(std::unique_ptr<Member> member, std::unique_ptr<Lane> lane) noexcept {
  while (!members_.empty()) (void)remove(members_.front());
  member->send_position_ = member->receive_position_ = 0;
  add_joined(std::move(member), std::move(lane), 0);
}

void Bond::add_joined(std::unique_ptr<Member> member, std::unique_ptr<Lane> lane,
                      std::uint64_t received) noexcept {
  if (Member* older = member_on(member->name.path)) (void)remove(*older);
  if (is_closed_) {
    lane->close();
    return commons_.loop.retire(std::move(lane));
  }
  insert(std::move(member), std::move(lane));
  drop_stalled();
  if (!is_closed_) take_ack(received);
}

Bond::Member* Bond::member_on(PathId path) noexcept {
  const auto found =
      std::ranges::find_if(members_, [&](const Member& each) { return each.name.path == path; });
  return found == members_.end() ? nullptr : &*found;
}

bool Bond::is_superseded(const LaneId& name) const noexcept {
  const auto supersedes = [&](const LaneId& other) {
    return other.path == name.path && other.serial >= name.serial;
  };
  return std::ranges::any_of(dropped_, supersedes) ||
         std::ranges::any_of(members_, supersedes, &Member::name);
}

bool Bond::has_working_lane() const noexcept {
  return primary_ != nullptr && !primary_->is_stalled_;
}

void Bond::choose_primary() noexcept {
  const auto working = std::ranges::find(members_, false, &Member::is_stalled_);
  Member* best = members_.empty() ? nullptr : &members_.front();
  if (working != members_.end()) best = &*working;
  if (std::exchange(primary_, best) == best || best == nullptr) return;
  transport_name_ = best->lane_->transport_name();
  // The lane before it may have lost these.
  drops_sent_ = 0;
  has_asked_for_ack_ = false;
  unsent_ack_ = 0;
}

// True if the lane was the primary one, or had bytes of the flow under way.
bool Bond::remove(Member& member) noexcept {
  const bool must_replay = member.sent_end_ > log_.acknowledged();
  const bool was_in_use = must_replay || &member == primary_;
  if (must_replay) replay_from_ = log_.acknowledged();
  member.lane_->reset();
  unlist<Member>(member);
  commons_.loop.retire(std::unique_ptr<Member>(&member));
  choose_primary();

  const bool had_rdma = rdma_ == member.lane_.get();
  if (had_rdma) rdma_ = nullptr;
  fail_if_out_of_memory([&] {
    std::erase_if(dropped_, [&](const LaneId& each) { return each.path == member.name.path; });
    dropped_.push_back(member.name);
    drops_sent_ = 0;
    // The peer must hear of it before the work is repeated, or its NIC might still take a write.
    if (primary_ != nullptr) (void)send_controls();
    if (!had_rdma) return;
    const auto unfinished = member.lane_->take_unfinished();
    if (!unfinished) return fail(unfinished.error());
    for (const UnfinishedWork& work : unfinished.value()) {
      if (!is_closed_) sink().on_unfinished(work);
    }
  });
  return was_in_use;
}

void Bond::close_spare_lane(Member& member) noexcept {
  (void)remove(member);
  resume();
}

void Bond::lose(Member& member, const Error& error, const LaneEnd& end) noexcept {
  if (error.status == Status::protocol_error || error.status == Status::limit_reached) {
    return fail(error);
  }
  const bool was_in_use = remove(member);
  if (!is_closed_) on_lane_lost(member, was_in_use, error, end);
  resume();
}

void Bond::lose_stalled(Member& member) noexcept {
  lose(member, make_error(Status::peer_failed, "it has stalled"), {});
}

// A stalled lane is kept only while there is no other, since it may yet recover.
void Bond::drop_stalled() noexcept {
  while (has_working_lane()) {
    const auto stalled = std::ranges::find(members_, true, &Member::is_stalled_);
    if (stalled == members_.end()) return;
    lose_stalled(*stalled);
  }
}

void Bond::on_stalled(Member& member, bool is_stalled, Duration silence) noexcept {
  member.is_stalled_ = is_stalled;
  if (is_stalled && std::ranges::count(members_, false, &Member::is_stalled_) > 0) {
    return lose_stalled(member);
  }
  choose_primary();
  drop_stalled();
  if (!is_closed_) on_lane_changed(silence);
  resume();
}

void Bond::on_drop_packet(const LaneId& name) noexcept {
  Member* member = member_on(name.path);
  if (member == nullptr || member->name.serial > name.serial) return;
  lose(*member, make_error(Status::peer_failed, "the peer has dropped it"), {});
}

void Bond::close() {
  if (std::exchange(is_closed_, true)) return;
  primary_ = nullptr;
  rdma_ = nullptr;
  const BondControl goodbye{.type = PacketType::goodbye, .received = received_};
  members_.clear_and_dispose([&](Member* member) {
    if (member->handshake_reply_.empty() && member->chunk_.owed_bytes == 0) {
      (void)member->lane_->try_send(bytes_of(goodbye), {}, sizeof goodbye);
    }
    member->is_stalled_ ? member->lane_->reset() : member->lane_->close();
    commons_.loop.retire(std::unique_ptr<Member>(member));
  });
  log_.acknowledge(log_.end());
  reorder_queue_.clear();
  ack_timer_.stop();
  tick_timer_.stop();
  out_of_memory_timer_.stop();
}

void Bond::fail(const Error& error) noexcept {
  if (is_closed_) return;
  const Error cause = copy_error(error);
  close();
  sink().on_failure(cause);
}

void Bond::fail_protocol(std::string_view what) noexcept {
  fail(make_error(Status::protocol_error, "the peer sent {}", what));
}

// The sink may be told only from a poll. Until then, nothing of the flow goes out.
void Bond::on_out_of_memory() noexcept {
  for (Member& member : members_) member.is_blocked_ = true;
  commons_.runtime.start_timer<&Bond::on_out_of_memory_timer>(out_of_memory_timer_, {}, *this);
}

void Bond::note_streamed(std::size_t size_bytes) noexcept {
  // Rails that are open must not seem idle while a slow lane works off its backlog.
  const std::uint64_t stripes = has_one_lane() ? stripes_for_rails : 1;
  const std::uint64_t step = stripes * std::max(capabilities_.stripe_bytes, 1U);
  const std::uint64_t before = std::exchange(streamed_bytes_, streamed_bytes_ + size_bytes);
  if (before / step != streamed_bytes_ / step) on_streaming();
}

std::size_t Bond::unacknowledged_bytes() const {
  const std::uint64_t all_bytes = log_.end() - log_.acknowledged();
  if (primary_ == nullptr || replay_from_ < log_.end()) return all_bytes;
  std::size_t total_bytes = 0;
  for (const Member& member : members_) {
    total_bytes += member.lane_->unacknowledged_bytes() + member.chunk_.owed_bytes;
  }
  return total_bytes;
}

std::string Bond::remote() const { return primary_ == nullptr ? "" : primary_->lane_->remote(); }

bool Bond::can_read() const { return primary_ != nullptr && primary_->lane_->can_read(); }

// A failed read may mean only that this lane has ended, so it counts as `refused`: the receiver
// then asks the peer to stream.
ReadResult Bond::read(std::uint64_t address, std::span<const MutableBytes> into) {
  const bool is_done =
      primary_ != nullptr && primary_->lane_->read(address, into) == ReadResult::done;
  return is_done ? ReadResult::done : ReadResult::refused;
}

std::vector<LaneInfo> Bond::describe_lanes() const {
  std::vector<LaneInfo> lanes;
  for (const Member& member : members_) {
    LaneState state =
        &member == primary_ || is_rail(member) ? LaneState::active : LaneState::standby;
    if (member.is_stalled_) state = LaneState::stalled;
    lanes.push_back({member.lane_->transport_name(), member.lane_->remote(), state,
                     member.bytes_sent_, member.bytes_received_});
  }
  return lanes;
}

}  // namespace keel::detail
