// Limits the descriptors that pending connections, whose peers are not yet authenticated, may use.
#pragma once

#include <sys/resource.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>

#include "base/descriptor.hpp"
#include "util/non_movable.hpp"

namespace keel::detail {

/// What a pending connection waits for. Each stage has a share of its own, so that a flood of one
/// kind does not shut out the others.
enum class PendingStage : std::uint8_t { shm_offer, tcp_preface, handshake };

/// The limit of each stage, for all workers of the process together: an eighth of the present
/// `RLIMIT_NOFILE`. It costs a system call.
[[nodiscard]] inline std::size_t pending_descriptor_share() noexcept {
  constexpr rlim_t least = 4;
  rlimit limit{RLIM_INFINITY, RLIM_INFINITY};
  getrlimit(RLIMIT_NOFILE, &limit);
  return std::max(limit.rlim_cur / 8, least);
}

/// Counts pending connections, usually one, in the process's total for as long as it lives. A child
/// of `fork` has closed its parent's connections, so the slots that it inherits count for nothing.
class PendingSlot : NonMovable {
 public:
  explicit PendingSlot(PendingStage stage, std::size_t count = 1) noexcept : stage_(stage) {
    resize(count);
  }
  ~PendingSlot() { resize(0); }

  [[nodiscard]] std::size_t size() const noexcept { return size_; }
  void resize(std::size_t count) noexcept {
    if (forks_ != fork_count.load(std::memory_order_relaxed)) return;
    Total seen = total_of(stage_).load(std::memory_order_relaxed);
    Total next{.forks = forks_, .count = 0};
    do {
      next.count = static_cast<std::uint32_t>(seen.count_in(forks_) - size_ + count);
    } while (!total_of(stage_).compare_exchange_weak(seen, next, std::memory_order_relaxed));
    size_ = count;
  }

  /// What all slots of that stage count together.
  [[nodiscard]] static std::size_t in_process(PendingStage stage) noexcept {
    return total_of(stage)
        .load(std::memory_order_relaxed)
        .count_in(fork_count.load(std::memory_order_relaxed));
  }

 private:
  struct alignas(std::uint64_t) Total {
    [[nodiscard]] std::size_t count_in(std::uint32_t present_forks) const noexcept {
      return forks == present_forks ? count : 0;
    }

    std::uint32_t forks;  // the `fork_count` of the process that has counted
    std::uint32_t count;
  };

  // A total orders nothing, so all access is relaxed.
  static std::atomic<Total>& total_of(PendingStage stage) noexcept {
    constexpr auto stages = static_cast<std::size_t>(PendingStage::handshake) + 1;
    static constinit std::array<std::atomic<Total>, stages> totals{};
    return totals[static_cast<std::size_t>(stage)];
  }

  PendingStage stage_;
  std::uint32_t forks_ = fork_count.load(std::memory_order_relaxed);
  std::size_t size_ = 0;
};

}  // namespace keel::detail
