// The memory of one operation, which shows whether it was touched where or when it must not be.
#pragma once

#include <cstdint>
#include <vector>

#include "base/bytes.hpp"
#include "transports/sim/random.hpp"

namespace keel::detail::sim {

/// What memory holds once it has been given back.
inline constexpr std::byte poison{0xdd};

/// Byte `offset` of the content called `pattern`. It is never a blank or poison.
[[nodiscard]] constexpr std::byte content(std::uint64_t pattern, std::size_t offset) noexcept {
  return static_cast<std::byte>((pattern * 37 + offset * 11 + (offset >> 7)) & 0x7f);
}
[[nodiscard]] bool is_content(ConstBytes bytes, std::uint64_t pattern, std::size_t offset = 0);

class Buffer {
 public:
  Buffer() = default;
  /// Blank. Sometimes it is a list, with gaps and empty pieces.
  Buffer(std::size_t size_bytes, Random& random);
  /// Blank, in one piece that is aligned for any word.
  explicit Buffer(std::size_t size_bytes);

  [[nodiscard]] std::size_t size() const noexcept { return size_bytes_; }
  /// Of a buffer in one piece.
  [[nodiscard]] MutableBytes whole() const { return pieces_.at(0); }
  [[nodiscard]] Bytes contents() const;
  [[nodiscard]] bool gaps_are_blank() const;
  void fill(std::uint64_t pattern);
  /// Whether it starts with `size_bytes` of `pattern`, and all else is blank.
  [[nodiscard]] bool holds(std::uint64_t pattern, std::size_t size_bytes) const;

  /// Calls `post` with the buffers. Their list lasts only for that call.
  template <class Byte, class Post>
  auto with_buffers(Post post) const {
    if (pieces_.size() == 1) return post(Buffers<Byte>(pieces_[0].data(), pieces_[0].size()));
    const std::vector<std::span<Byte>> list(pieces_.begin(), pieces_.end());
    return post(Buffers<Byte>(list));
  }

  /// Its operation has completed. Under AddressSanitizer it is freed, and otherwise poisoned.
  void retire();
  [[nodiscard]] bool still_poisoned() const;

 private:
  Bytes memory_;
  std::vector<MutableBytes> pieces_;
  std::size_t size_bytes_ = 0;
};

}  // namespace keel::detail::sim
