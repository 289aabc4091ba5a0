// Chooses between reading a payload by CMA and having its sender push it, by timing both. Which
// is faster depends on the size, on how far apart the cores are, and on whether the sender is busy.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "base/config.hpp"
#include "keel/operations.hpp"

namespace keel::detail {

class ReadPolicy {
 public:
  explicit ReadPolicy(CrossMemory setting = CrossMemory::automatic) noexcept : setting_(setting) {}

  [[nodiscard]] bool allows_reads() const noexcept { return setting_ != CrossMemory::never; }
  [[nodiscard]] bool choose_read(std::size_t size_bytes) noexcept {
    if (setting_ == CrossMemory::always) return true;
    SizeClass& sizes = class_of(size_bytes);
    const bool is_large = size_bytes >= large_bytes;
    // One core's read is no match for two cores' stream, so a long trial needs a slow sender.
    if (is_large && sizes.stream_ns_per_byte < unbeaten_ns_per_byte) return false;
    const std::uint64_t run = sizes.choices++ / (is_large ? 1 : run_length);
    // Until both ways have been timed, it mostly streams, which is the better guess.
    if (sizes.read_ns_per_byte == 0) return run % runs_between_trials == 1;
    if (sizes.stream_ns_per_byte == 0) return false;
    const bool read_is_faster = sizes.read_ns_per_byte <= sizes.stream_ns_per_byte;
    // A ring is slow until its pages have been touched, so streams get more trials at first.
    const bool is_trial =
        run % runs_between_trials == 0 || (read_is_faster && std::has_single_bit(run));
    return is_trial ? !read_is_faster : read_is_faster;
  }

  void record(std::size_t size_bytes, bool was_read, Duration time) noexcept {
    SizeClass& sizes = class_of(size_bytes);
    double& estimate = was_read ? sizes.read_ns_per_byte : sizes.stream_ns_per_byte;
    const double sample = static_cast<double>(time.count()) / static_cast<double>(size_bytes);
    // A page fault or a preemption makes a sample slow, but nothing makes one fast by accident. Two
    // streams in a row that stall have a sender that is busy.
    const bool has_stalled = !was_read && sample > 4 * estimate && estimate != 0;
    const bool is_busy = !was_read && std::exchange(sizes.has_stalled, has_stalled) && has_stalled;
    if (estimate == 0 || sample < estimate / 2 || is_busy) {
      estimate = sample;
    } else {
      estimate += (std::min(sample, 1.5 * estimate) - estimate) / 4;
    }
  }

 private:
  // The slower way is tried again now and then, a few times in a row so that its caches warm up.
  static constexpr std::uint64_t run_length = 4;
  static constexpr std::size_t large_bytes = std::size_t{2} << 20;  // no cache holds these
  static constexpr double unbeaten_ns_per_byte = 0.2;
  static constexpr std::uint64_t runs_between_trials = 64;

  struct SizeClass {
    std::uint64_t choices = 0;
    double read_ns_per_byte = 0;
    double stream_ns_per_byte = 0;
    bool has_stalled = false;  // the last stream
  };

  SizeClass& class_of(std::size_t size_bytes) noexcept {
    return classes_[std::min<std::size_t>(std::bit_width(size_bytes), classes_.size() - 1)];
  }

  CrossMemory setting_;
  std::array<SizeClass, 28> classes_{};
};

}  // namespace keel::detail
