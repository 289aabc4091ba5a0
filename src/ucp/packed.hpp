// Worker addresses and remote keys as the caller passes them around. They come with no length, so a
// head gives it.
#pragma once

#include <cstdlib>
#include <cstring>
#include <new>
#include <optional>

#include "keel/buffers.hpp"

namespace keel::ucp {

struct PackedHead {
  using Magic = std::array<char, 6>;
  /// UCX takes the first byte of an address for a version that it does not know, and stops there.
  static constexpr Magic address_magic{'\x0f', 'K', 'E', 'E', 'L', 'A'};
  static constexpr Magic key_magic{'\x0f', 'K', 'E', 'E', 'L', 'K'};

  Magic magic;
  std::uint16_t body_bytes;
  std::uint16_t inverted_body_bytes;  // so that damage cannot lead to a read past the end
  std::uint16_t reserved;
  std::uint32_t value_check;  // the body has a check of its own
  std::uint64_t value;        // the worker's unique ID, or the region's address

  [[nodiscard]] static constexpr std::uint32_t check_of(std::uint64_t value) noexcept {
    return static_cast<std::uint32_t>((value * 0x9e37'79b9'7f4a'7c15) >> 32);
  }
};
static_assert(sizeof(PackedHead) == 24);

/// The result is for `std::free`.
[[nodiscard]] inline MutableBytes pack(const PackedHead::Magic& magic, std::uint64_t value,
                                       ConstBytes body) {
  const std::size_t size_bytes = sizeof(PackedHead) + body.size();
  auto* packed =
      static_cast<std::byte*>(body.size() <= UINT16_MAX ? std::malloc(size_bytes) : nullptr);
  if (packed == nullptr) throw std::bad_alloc();
  const auto body_bytes = static_cast<std::uint16_t>(body.size());
  const PackedHead head{
      magic, body_bytes, static_cast<std::uint16_t>(~body_bytes), 0, PackedHead::check_of(value),
      value};
  std::memcpy(packed, &head, sizeof head);
  std::memcpy(packed + sizeof head, body.data(), body.size());
  return {packed, size_bytes};
}

struct Unpacked {
  std::uint64_t value;
  ConstBytes body;
};

/// Nothing if the bytes are of another kind. It reads none behind the first that shows that.
[[nodiscard]] inline std::optional<Unpacked> unpack(const PackedHead::Magic& magic,
                                                    const void* packed) noexcept {
  const auto* bytes = static_cast<const char*>(packed);
  if (bytes == nullptr || std::strncmp(bytes, magic.data(), magic.size()) != 0) return std::nullopt;
  PackedHead head{};
  std::memcpy(&head, bytes, sizeof head);
  if ((head.body_bytes ^ head.inverted_body_bytes) != UINT16_MAX ||
      head.value_check != PackedHead::check_of(head.value))
    return std::nullopt;
  return Unpacked{head.value,
                  {static_cast<const std::byte*>(packed) + sizeof head, head.body_bytes}};
}

}  // namespace keel::ucp
