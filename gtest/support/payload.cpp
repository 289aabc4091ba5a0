// Makes and checks payloads.
#include "support/payload.hpp"

#include <algorithm>
#include <cstring>
#include <random>
#include <set>

namespace keel::test {
namespace {

constexpr std::byte blank_byte{0xa5};

testing::AssertionResult is_same(ConstBytes found, const Bytes& wanted) {
  if (found.empty() || std::memcmp(found.data(), wanted.data(), found.size()) == 0) {
    return testing::AssertionSuccess();
  }
  const auto wrong = std::mismatch(found.begin(), found.end(), wanted.begin()).first;
  return testing::AssertionFailure()
         << "byte " << wrong - found.begin() << " of " << found.size() << " is the first wrong one";
}

}  // namespace

Bytes pattern(std::size_t size_bytes, std::uint64_t seed) {
  // An odd multiplier makes the words distinct, and the shift mixes their low bytes.
  constexpr std::uint64_t odd = 0x9e3779b97f4a7c15;
  Bytes bytes(size_bytes + sizeof(seed));
  std::uint64_t state = seed;
  for (std::size_t offset = 0; offset < size_bytes; offset += sizeof(state)) {
    state = (state + 1) * odd;
    state ^= state >> 32U;
    std::memcpy(&bytes[offset], &state, sizeof(state));
  }
  bytes.resize(size_bytes);
  return bytes;
}

testing::AssertionResult is_pattern(ConstBytes bytes, std::uint64_t seed) {
  return is_same(bytes, pattern(bytes.size(), seed));
}

Bytes blank(std::size_t size_bytes) {
  Bytes bytes(size_bytes, blank_byte);
  return bytes;
}

testing::AssertionResult is_blank(ConstBytes bytes) { return is_same(bytes, blank(bytes.size())); }

std::vector<std::size_t> threshold_sizes(std::size_t eager_limit_bytes) {
  constexpr std::size_t word = 8;
  constexpr std::size_t rest_of_cache_line = 32;
  constexpr std::size_t largest_frame_payload = 64 * kib;
  constexpr std::size_t ring = 256 * kib;
  constexpr std::size_t chunk = mib;
  std::set<std::size_t> sizes{0, 1, 4 * kib, 3 * mib + 17};
  for (const std::size_t edge : {word, 2 * word, rest_of_cache_line, eager_limit_bytes,
                                 largest_frame_payload, ring, chunk}) {
    if (edge > 0) sizes.insert({edge - 1, edge, edge + 1});
  }
  return {sizes.begin(), sizes.end()};
}

std::string text_of(ConstBytes bytes) {
  std::string text(bytes.size(), ' ');
  std::transform(bytes.begin(), bytes.end(), text.begin(), std::to_integer<char>);
  return text;
}

Scattered::Scattered(ConstBytes content, std::size_t piece_count)
    : memory_(blank(content.size() + piece_count * gap_bytes)) {
  std::mt19937_64 random(content.size() + piece_count);
  std::vector<std::size_t> cuts{0, content.size()};
  while (cuts.size() <= piece_count) {
    cuts.push_back(cuts.size() % 4 == 0 ? cuts.back() : random() % (content.size() + 1));
  }
  std::sort(cuts.begin(), cuts.end());
  std::size_t offset = memory_.size();
  for (std::size_t index = 0; index < piece_count; ++index) {
    const ConstBytes piece = content.subspan(cuts[index], cuts[index + 1] - cuts[index]);
    offset -= piece.size() + gap_bytes;
    std::copy(piece.begin(), piece.end(), &memory_[offset]);
    extents_.push_back({offset, piece.size()});
  }
}

std::vector<ConstBytes> Scattered::to_send() const {
  std::vector<ConstBytes> pieces;
  pieces.reserve(extents_.size());
  for (const Extent& each : extents_) pieces.emplace_back(&memory_[each.offset], each.size_bytes);
  return pieces;
}

std::vector<MutableBytes> Scattered::to_receive() {
  std::vector<MutableBytes> pieces;
  pieces.reserve(extents_.size());
  for (const Extent& each : extents_) pieces.emplace_back(&memory_[each.offset], each.size_bytes);
  return pieces;
}

Bytes Scattered::content() const {
  Bytes joined;
  for (const ConstBytes piece : to_send()) joined.insert(joined.end(), piece.begin(), piece.end());
  return joined;
}

bool Scattered::gaps_are_blank() const {
  return std::all_of(extents_.begin(), extents_.end(), [&](const Extent& each) {
    return is_blank({&memory_[each.offset + each.size_bytes], gap_bytes});
  });
}

}  // namespace keel::test
