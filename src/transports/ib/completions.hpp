// A worker's completion queues, and the completions that have been polled but not handled.
//
// A queue that overruns is lost for good, and not every device can resize one. So each lane
// reserves room for all that it can have under way, and a larger queue is added when none has any.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "base/non_movable.hpp"
#include "transports/ib/adapter.hpp"

namespace keel::detail::ib {

class Completions : NonMovable {
 public:
  explicit Completions(const Adapter& adapter) : adapter_(adapter) {}

  [[nodiscard]] std::optional<Error> open();
  /// Becomes readable after `arm`, when a completion is added.
  [[nodiscard]] int descriptor() const noexcept { return channel_->fd; }

  Result<ibv_cq*> reserve(int entries);
  void release(const ibv_cq* queue, int entries) noexcept;

  /// Polls a batch from each queue. True if there may be more. It may drop from `waiting` the
  /// completions that have been zeroed.
  bool collect();
  void collect_all() {
    while (collect()) continue;
  }
  [[nodiscard]] std::span<ibv_wc> waiting() noexcept {
    return std::span(collected_).subspan(first_, end_ - first_);
  }
  [[nodiscard]] bool empty() const noexcept { return first_ == end_; }
  ibv_wc take() noexcept { return collected_[first_++]; }

  void arm();
  /// Reads what has made the descriptor readable.
  void take_notices();
  /// Whether the device has failed to poll or to arm a queue.
  [[nodiscard]] bool is_broken() const noexcept { return is_broken_; }

 private:
  struct Queue {
    Owned<ibv_cq> handle;
    int capacity = 0;
    int reserved = 0;
    bool is_armed = false;
  };

  [[nodiscard]] bool make_room() noexcept;

  const Adapter& adapter_;
  Owned<ibv_comp_channel> channel_;
  std::vector<Queue> queues_;
  std::vector<ibv_wc> collected_;  // has the capacity for all that is reserved
  std::size_t reserved_ = 0;
  std::size_t first_ = 0;
  std::size_t end_ = 0;
  bool is_broken_ = false;
};

}  // namespace keel::detail::ib
