// A pool of frame-sized buffers. A lane holds one only while it has bytes to keep.
#pragma once

#include <array>
#include <cstddef>
#include <memory>
#include <tuple>
#include <utility>
#include <vector>

#include "base/error.hpp"
#include "transports/tcp/wire.hpp"

namespace keel::detail::tcp {

using Block = std::array<std::byte, sizeof(Prefix) + max_frame_bytes>;

class BlockPool {
 public:
  /// Null if there is no memory.
  [[nodiscard]] std::unique_ptr<Block> take() noexcept {
    if (spare_.empty()) return std::unique_ptr<Block>(new (std::nothrow) Block);
    std::unique_ptr<Block> block = std::move(spare_.back());
    spare_.pop_back();
    return block;
  }

  void give_back(std::unique_ptr<Block> block) noexcept {
    if (spare_.size() == max_spare_blocks) return;
    std::ignore = try_allocating([&] { spare_.push_back(std::move(block)); });
  }

 private:
  static constexpr std::size_t max_spare_blocks = 256;

  std::vector<std::unique_ptr<Block>> spare_;
};

}  // namespace keel::detail::tcp
