// Starts flows, and checks their outcomes.
#include "transports/ib/faults/flow.hpp"

#include <algorithm>

namespace keel::test {
namespace {

Tag last_flow_tag = 1000;

std::uint64_t bytes_moved(const Link& link) {
  std::uint64_t total = 0;
  for (Side* side : {link.near.side, link.far.side}) {
    for (const char* name : {"ib_bytes_read", "ib_bytes_written", "bytes_streamed_in"}) {
      total += side->count(name);
    }
  }
  return total;
}

}  // namespace

Flow::Flow(const Link& link, Path path, std::size_t size_bytes)
    : path_(path), tag_(++last_flow_tag) {
  const auto [near, far] = link;
  Side& from = *(path == Path::get ? far : near).side;
  Side& to = *(path == Path::get ? near : far).side;
  source_side_ = &from;
  source_ = from.keep(pattern(size_bytes, tag_));
  destination_ = to.keep(blank(size_bytes));
  if (path == Path::get) {
    first_ = last_ = &to.watch(near->get(near.endpoint, from.open(source_), 0, destination_));
  } else if (path == Path::put) {
    first_ = &from.watch(near->put(near.endpoint, to.open(destination_), 0, source_));
    last_ = &from.watch(near->flush(near.endpoint));
  } else {
    // Only a contiguous payload is registered for the peer to read.
    const std::size_t cut = path == Path::read ? 0 : size_bytes / 2;
    const std::array<ConstBytes, 2> pieces{source_.first(cut), source_.subspan(cut)};
    last_ = &to.watch(far->receive({.tag = tag_, .source = far.endpoint}, destination_));
    first_ = &from.watch(near->send(near.endpoint, tag_, pieces));
  }
}

void Flow::expect_truth(std::initializer_list<Status> causes) const {
  SCOPED_TRACE(testing::Message() << "path " << static_cast<int>(path_));
  for (const Outcome* outcome : {first_, last_}) {
    EXPECT_EQ(outcome->count, 1);
    EXPECT_TRUE(outcome->status == Status::ok || std::ranges::count(causes, outcome->cause) > 0)
        << outcome->status << " because of " << outcome->cause;
  }
  if (has_succeeded()) {
    EXPECT_TRUE(had_arrived_ || is_pattern(destination_, tag_));
    EXPECT_TRUE(first_->status == Status::ok || first_->status == Status::outcome_unknown);
  } else if (path_ == Path::read || path_ == Path::stream) {
    EXPECT_NE(first_->status, Status::ok);
  }
  if (path_ != Path::get && first_->status != Status::ok &&
      first_->status != Status::outcome_unknown) {
    EXPECT_TRUE(is_blank(destination_));
  }
}

void Flow::reuse_buffers_of(const Side& side) {
  const MutableBytes buffer = &side == source_side_ ? source_ : destination_;
  // No two buffers get the same bytes, or a late copy would not show.
  if (buffer.data() == source_.data()) {
    std::ranges::copy(pattern(buffer.size(), ~tag_), buffer.begin());
  } else {
    had_arrived_ = is_pattern(buffer, tag_);
    std::ranges::copy(blank(buffer.size()), buffer.begin());
  }
  reused_.emplace_back(buffer);
}

void Flow::expect_untouched() const {
  for (const ConstBytes buffer : reused_) {
    EXPECT_TRUE(buffer.data() == source_.data() ? is_pattern(buffer, ~tag_) : is_blank(buffer));
  }
}

std::vector<Flow> start_flows(const Link& link, std::size_t size_bytes) {
  std::vector<Flow> flows;
  for (const Path path : all_paths) {
    flows.emplace_back(link, path, size_bytes);
    flows.emplace_back(link.reversed(), path, size_bytes);
  }
  return flows;
}

void await_flows(IbRig& rig, std::span<const Flow> flows) {
  rig.drive_until([&] { return std::ranges::all_of(flows, &Flow::is_over); });
}

void expect_working(IbRig& rig, const Link& link, std::size_t size_bytes) {
  const std::vector<Flow> flows = start_flows(link, size_bytes);
  await_flows(rig, flows);
  for (const Flow& flow : flows) flow.expect_truth();
  EXPECT_TRUE(link.near.is_open() && link.far.is_open()) << link.near.info().error.message;
}

void expect_failure(IbRig& rig, const Link& link, std::span<Flow> flows) {
  rig.drive_until([&] { return link.has_failed(); });
  await_flows(rig, flows);
  for (Flow& flow : flows) {
    flow.expect_truth({Status::peer_failed});
    flow.reuse_buffers_of(*link.near.side);
    flow.reuse_buffers_of(*link.far.side);
  }
  for (const End& end : {link.near, link.far}) {
    EXPECT_TRUE(is_error(end.info().error, Status::peer_failed));
    const auto reports = [&] {
      return std::ranges::count(end.side->disconnects, end.endpoint, &EndpointInfo::endpoint);
    };
    rig.drive_until([&] { return reports() > 0; });
    EXPECT_EQ(reports(), 1);
  }
}

void reach_mid_transfer(IbRig& rig, const Link& link, const std::function<void()>& start) {
  const std::uint64_t before = bytes_moved(link);
  if (model != nullptr) model->hold_after(long_bytes / 4);
  start();
  rig.drive_until([&] { return model != nullptr ? model->holding() : bytes_moved(link) > before; });
}

}  // namespace keel::test
