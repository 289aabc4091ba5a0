// Transfers by each of the transport's paths, and the check that what they report is true.
#pragma once

#include <array>
#include <span>
#include <vector>

#include "transports/ib/faults/rig.hpp"

namespace keel::test {

enum class Path { read, stream, put, get };
inline constexpr std::array all_paths{Path::read, Path::stream, Path::put, Path::get};

/// It is larger than any window, so a stream cannot end while its sender is not driven.
inline constexpr std::size_t long_bytes = 2 * mib;

/// One transfer, which the near side starts. A put is followed by a flush.
class Flow {
 public:
  Flow(const Link& link, Path path, std::size_t size_bytes);

  [[nodiscard]] bool is_over() const { return first_->count > 0 && last_->count > 0; }
  [[nodiscard]] bool has_succeeded() const { return last_->status == Status::ok; }
  /// The outcome of the send, the put or the get.
  [[nodiscard]] const Outcome& first() const { return *first_; }
  /// Each status is true of the bytes, and any error has one of `causes`.
  void expect_truth(std::initializer_list<Status> causes = {}) const;
  /// Overwrites the buffers that `side` has, as a caller may once it has them back.
  void reuse_buffers_of(const Side& side);
  void expect_untouched() const;

 private:
  Path path_;
  Tag tag_;
  const Side* source_side_;
  MutableBytes source_;
  MutableBytes destination_;
  const Outcome* first_ = nullptr;
  const Outcome* last_ = nullptr;  // if it is ok, the bytes are there
  std::vector<ConstBytes> reused_;
  bool had_arrived_ = false;  // when the destination was reused
};

/// A flow on each path, in both directions.
[[nodiscard]] std::vector<Flow> start_flows(const Link& link, std::size_t size_bytes);
void await_flows(IbRig& rig, std::span<const Flow> flows);
void expect_working(IbRig& rig, const Link& link, std::size_t size_bytes = large_bytes);
/// Waits for both ends to fail, and checks the flows, their buffers and the reports.
void expect_failure(IbRig& rig, const Link& link, std::span<Flow> flows);

/// Calls `start`, and drives until data moves. The model holds the rest until it is resumed.
void reach_mid_transfer(IbRig& rig, const Link& link, const std::function<void()>& start);

}  // namespace keel::test
