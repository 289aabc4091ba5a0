// The buffer of one operation. It detects writes out of bounds, and use after completion.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "base/bytes.hpp"
#include "sim/workload/packed_payload.hpp"
#include "transports/sim/random.hpp"

namespace keel::detail::sim {

/// The byte that fills a buffer after its operation has completed.
inline constexpr std::byte poison{0xdd};

/// Byte `offset` of payload number `pattern`. It differs from `poison` and from a blank byte.
[[nodiscard]] constexpr std::byte content(std::uint64_t pattern, std::size_t offset) noexcept {
  return static_cast<std::byte>((pattern * 37 + offset * 11 + (offset >> 7)) & 0x7f);
}
[[nodiscard]] bool is_content(ConstBytes bytes, std::uint64_t pattern, std::size_t offset = 0);

class Buffer {
 public:
  Buffer() = default;
  /// A blank (unwritten) buffer. Some are scatter-gather lists, with gaps and empty pieces.
  Buffer(std::size_t size_bytes, Random& random);
  /// A blank, contiguous buffer that is aligned for any word.
  explicit Buffer(std::size_t size_bytes);

  [[nodiscard]] std::size_t size() const noexcept { return size_bytes_; }
  /// The buffer must be contiguous.
  [[nodiscard]] MutableBytes whole() const { return pieces_.at(0); }
  [[nodiscard]] Bytes contents() const;
  [[nodiscard]] bool gaps_are_blank() const;
  void fill(std::uint64_t pattern);
  [[nodiscard]] bool is_unchanged_since_fill() const { return !fill_ || holds(*fill_, size()); }
  /// True if the buffer starts with `size_bytes` of `pattern`, and the rest is blank.
  [[nodiscard]] bool holds(std::uint64_t pattern, std::size_t size_bytes) const;

  /// Sometimes has Keel reach a contiguous buffer only through a packer or an unpacker.
  void maybe_pack(Random& random);
  /// Starts the packing anew, for a call that repeats one that was refused.
  void rewind() {
    if (packed_) packed_->rewind();
  }
  [[nodiscard]] bool was_packed_rightly() const { return !packed_ || !packed_->was_misused(); }

  /// Calls `post` with the pieces. The list of them is freed when that call returns.
  template <class Byte, class Post>
  auto with_buffers(Post post) const {
    if (packed_) return post(Buffers<Byte>(*packed_, size_bytes_));
    if (pieces_.size() == 1) return post(Buffers<Byte>(pieces_[0].data(), pieces_[0].size()));
    const std::vector<std::span<Byte>> list(pieces_.begin(), pieces_.end());
    return post(Buffers<Byte>(list));
  }

  /// Call this at completion. It poisons the memory, or frees it under AddressSanitizer.
  void retire();
  [[nodiscard]] bool still_poisoned() const;

 private:
  Bytes memory_;
  std::vector<MutableBytes> pieces_;
  std::size_t size_bytes_ = 0;
  std::optional<std::uint64_t> fill_;
  std::unique_ptr<PackedPayload> packed_;
};

}  // namespace keel::detail::sim
