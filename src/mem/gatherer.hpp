// Copies from a scatter-gather list, in parts of any size.
#pragma once

#include <algorithm>
#include <cstddef>
#include <span>

#include "keel/buffers.hpp"

namespace keel::detail {

class Gatherer {
 public:
  explicit Gatherer(std::span<const ConstBytes> pieces) noexcept : later_(pieces) {}

  [[nodiscard]] bool is_done() const noexcept { return front_.empty() && later_.empty(); }

  /// Has `copy(to, part)` fill as much of `into` as there are bytes for, and returns how much.
  template <class Copy>
  std::size_t fill(MutableBytes into, Copy copy) noexcept {
    std::size_t done_bytes = 0;
    while (done_bytes < into.size() && !is_done()) {
      if (front_.empty()) {
        front_ = later_.front();
        later_ = later_.subspan(1);
      }
      const ConstBytes part = front_.first(std::min(front_.size(), into.size() - done_bytes));
      copy(into.data() + done_bytes, part);
      front_ = front_.subspan(part.size());
      done_bytes += part.size();
    }
    return done_bytes;
  }

 private:
  ConstBytes front_;
  std::span<const ConstBytes> later_;
};

}  // namespace keel::detail
