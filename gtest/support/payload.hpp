// Payloads that can be checked from their seed alone, and the sizes that are worth sending.
#pragma once

#include <gtest/gtest.h>

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "keel/buffers.hpp"

namespace keel::test {

using Bytes = std::vector<std::byte>;

inline constexpr std::size_t kib = 1024;
inline constexpr std::size_t mib = 1024 * kib;
/// Goes by rendezvous under any settings.
inline constexpr std::size_t large_bytes = 300 * kib;

/// Bytes with no period, so that a misplaced piece shows. A shorter pattern is a longer one's
/// start.
[[nodiscard]] Bytes pattern(std::size_t size_bytes, std::uint64_t seed);
[[nodiscard]] testing::AssertionResult is_pattern(ConstBytes bytes, std::uint64_t seed);

/// Memory to receive into, whose bytes tell whether they have been written.
[[nodiscard]] Bytes blank(std::size_t size_bytes);
[[nodiscard]] testing::AssertionResult is_blank(ConstBytes bytes);

/// The sizes at and around every point where a protocol or a transport changes its way.
[[nodiscard]] std::vector<std::size_t> threshold_sizes(std::size_t eager_limit_bytes);

[[nodiscard]] std::string text_of(ConstBytes bytes);
[[nodiscard]] inline ConstBytes bytes_of_text(std::string_view text) {
  return std::as_bytes(std::span(text));
}

/// Pieces of uneven sizes, a quarter of them empty, that lie in reverse order with gaps between.
class Scattered {
 public:
  Scattered(ConstBytes content, std::size_t piece_count);

  [[nodiscard]] std::vector<ConstBytes> to_send() const;
  [[nodiscard]] std::vector<MutableBytes> to_receive();
  /// What the pieces hold now, joined.
  [[nodiscard]] Bytes content() const;
  [[nodiscard]] bool gaps_are_blank() const;

 private:
  struct Extent {
    std::size_t offset;
    std::size_t size_bytes;
  };
  static constexpr std::size_t gap_bytes = 3;

  Bytes memory_;
  std::vector<Extent> extents_;
};

}  // namespace keel::test
