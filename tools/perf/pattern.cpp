// Writes and checks the pattern, a word at a time.
#include "perf/pattern.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

namespace keel::perf {
namespace {

using Word = std::array<std::byte, sizeof(std::uint64_t)>;

// The word is little-endian on every host. Each byte of the multiplier of `sequence` is far from
// 0x00 and 0xff, so every byte differs between consecutive messages, even with a carry.
Word pattern_word(std::uint64_t sequence, std::size_t offset) noexcept {
  std::uint64_t value =
      (sequence + 1) * 0x9e37'79b9'7f4a'7c15 + offset / sizeof(Word) * 0xd1b5'4a32'd192'ed03;
  if constexpr (std::endian::native == std::endian::big) value = __builtin_bswap64(value);
  return std::bit_cast<Word>(value);
}

}  // namespace

void fill_pattern(MutableBytes payload, std::uint64_t sequence) noexcept {
  std::size_t offset = 0;
  for (; offset + sizeof(Word) <= payload.size(); offset += sizeof(Word)) {
    std::memcpy(&payload[offset], pattern_word(sequence, offset).data(), sizeof(Word));
  }
  std::copy_n(pattern_word(sequence, offset).data(), payload.size() - offset,
              payload.data() + offset);
}

std::optional<std::size_t> find_mismatch(ConstBytes payload, std::uint64_t sequence) noexcept {
  std::size_t offset = 0;
  while (offset + sizeof(Word) <= payload.size() &&
         std::memcmp(&payload[offset], pattern_word(sequence, offset).data(), sizeof(Word)) == 0) {
    offset += sizeof(Word);
  }
  for (; offset < payload.size(); ++offset) {
    if (payload[offset] != pattern_word(sequence, offset)[offset % sizeof(Word)]) return offset;
  }
  return std::nullopt;
}

}  // namespace keel::perf
