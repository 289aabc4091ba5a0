// Lays buffers out, fills them and inspects them.
#include "sim/workload/buffer.hpp"

#include <algorithm>

namespace keel::detail::sim {
namespace {

constexpr std::byte blank{0xee};
constexpr std::size_t gap_bytes = 3;

#if defined(__SANITIZE_ADDRESS__)
constexpr bool freed_memory_is_watched = true;
#elif defined(__has_feature)
constexpr bool freed_memory_is_watched = __has_feature(address_sanitizer);
#else
constexpr bool freed_memory_is_watched = false;
#endif

}  // namespace

bool is_content(ConstBytes bytes, std::uint64_t pattern, std::size_t offset) {
  return std::all_of(bytes.begin(), bytes.end(),
                     [&](std::byte byte) { return byte == content(pattern, offset++); });
}

Buffer::Buffer(std::size_t size_bytes, Random& random) : size_bytes_(size_bytes) {
  // A lane takes at most 64 pieces at a time, so some lists are longer.
  const std::size_t count = random.chance(0.75) ? 1 : random.pick<std::size_t>({2, 2, 3, 5, 70});
  memory_.assign(size_bytes + (count + 1) * gap_bytes, blank);
  pieces_.reserve(count);
  std::byte* next = memory_.data() + gap_bytes;
  for (std::size_t left = count; left > 0; --left) {
    const std::size_t piece_bytes =
        left == 1 ? size_bytes : std::min(size_bytes, random.below(2 * size_bytes / left + 2));
    pieces_.emplace_back(next, piece_bytes);
    next += piece_bytes + gap_bytes;
    size_bytes -= piece_bytes;
  }
}

Buffer::Buffer(std::size_t size_bytes)
    : memory_(size_bytes + 2 * sizeof(std::uint64_t), blank),
      pieces_{MutableBytes(memory_).subspan(sizeof(std::uint64_t), size_bytes)},
      size_bytes_(size_bytes) {}

Bytes Buffer::contents() const {
  Bytes bytes;
  bytes.reserve(size_bytes_);
  for (const MutableBytes piece : pieces_) append(bytes, piece);
  return bytes;
}

bool Buffer::gaps_are_blank() const {
  const auto is_blank = [](std::byte byte) { return byte == blank; };
  const std::byte* gap = memory_.data();
  for (const MutableBytes piece : pieces_) {
    if (!std::all_of<const std::byte*>(gap, piece.data(), is_blank)) return false;
    gap = piece.data() + piece.size();
  }
  return std::all_of(gap, memory_.data() + memory_.size(), is_blank);
}

void Buffer::fill(std::uint64_t pattern) {
  fill_ = pattern;
  std::size_t offset = 0;
  for (const MutableBytes piece : pieces_) {
    for (std::byte& byte : piece) byte = content(pattern, offset++);
  }
}

bool Buffer::holds(std::uint64_t pattern, std::size_t size_bytes) const {
  std::size_t offset = 0;
  for (const MutableBytes piece : pieces_) {
    const std::size_t filled = std::min(piece.size(), size_bytes - offset);
    if (!is_content(piece.first(filled), pattern, offset)) return false;
    offset += filled;
  }
  const auto blanks = static_cast<std::size_t>(std::count(memory_.begin(), memory_.end(), blank));
  return blanks == memory_.size() - size_bytes;
}

void Buffer::maybe_pack(Random& random) {
  if (pieces_.size() != 1 || !random.chance(0.25)) return;
  packed_ = std::make_unique<PackedPayload>(whole(), random.pick<std::size_t>({7, 1000, SIZE_MAX}));
}

void Buffer::retire() {
  if (packed_) packed_->retire();
  pieces_.clear();
  std::fill(memory_.begin(), memory_.end(), poison);
  if (freed_memory_is_watched) memory_ = Bytes();
}

bool Buffer::still_poisoned() const {
  return std::all_of(memory_.begin(), memory_.end(), [](std::byte byte) { return byte == poison; });
}

}  // namespace keel::detail::sim
