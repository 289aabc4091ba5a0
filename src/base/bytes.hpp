// Copying bytes, and moving fixed-layout structs to and from the wire.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <optional>
#include <span>
#include <type_traits>
#include <vector>

#include "keel/buffers.hpp"

namespace keel::detail {

static_assert(std::endian::native == std::endian::little,
              "wire structs are little-endian, and are copied as they lie in memory");

using Bytes = std::vector<std::byte>;

/// A struct with no padding, so that sending it leaks nothing.
template <class T>
concept WireStruct = std::has_unique_object_representations_v<T>;

inline constexpr std::size_t short_bytes = 32;

/// Copies at most `short_bytes`, as two pieces that may overlap, without calling `memcpy`.
[[gnu::always_inline]] inline void copy_short(std::byte* to, const std::byte* from,
                                              std::size_t size_bytes) noexcept {
  const auto copy_ends = [&](std::size_t piece_bytes) __attribute__((always_inline)) {
    std::memcpy(to, from, piece_bytes);
    std::memcpy(to + size_bytes - piece_bytes, from + size_bytes - piece_bytes, piece_bytes);
  };
  if (size_bytes - 8 <= 8) [[likely]]
    return copy_ends(8);
  if (size_bytes > 16) return copy_ends(16);
  if (size_bytes >= 4) return copy_ends(4);
  if (size_bytes >= 2) return copy_ends(2);
  if (size_bytes == 1) *to = *from;
}

/// A `memcpy` by a plain loop over cache lines.
void copy_by_lines(std::byte* to, const std::byte* from, std::size_t size_bytes) noexcept;

/// A `memcpy` that allows null pointers for size zero, and is inline for the smallest messages.
inline void copy_bytes(std::byte* to, const std::byte* from, std::size_t size_bytes) noexcept {
  if (size_bytes <= short_bytes) return copy_short(to, from, size_bytes);
  // From about 2 KiB, glibc uses `rep movsb`. On AMD that gives 3 GB/s and not 45 if the
  // destination lies just after the source within a page, as a large `malloc` block does after a
  // region.
  const auto lead = reinterpret_cast<std::uintptr_t>(to) - reinterpret_cast<std::uintptr_t>(from);
  if (size_bytes >= 2048 && (lead - 1) % 4096 < 63) [[unlikely]]
    return copy_by_lines(to, from, size_bytes);
  std::memcpy(to, from, size_bytes);
}

template <WireStruct T>
[[nodiscard]] ConstBytes bytes_of(const T& value) noexcept {
  return std::as_bytes(std::span(&value, 1));
}

template <WireStruct T>
[[nodiscard]] MutableBytes writable_bytes_of(T& value) noexcept {
  return std::as_writable_bytes(std::span(&value, 1));
}

void append(Bytes& to, ConstBytes bytes);

/// A mebibyte of zeros, which takes no memory.
[[nodiscard]] ConstBytes zeros() noexcept;

/// Takes values off the front of untrusted bytes. Each is a private copy, so a peer that shares the
/// memory cannot change it after it has been checked.
class Reader {
 public:
  explicit Reader(ConstBytes bytes) noexcept : rest_(bytes) {}

  template <WireStruct T>
  [[nodiscard]] bool read(T& value) noexcept {
    if (rest_.size() < sizeof(T)) return false;
    std::memcpy(&value, rest_.data(), sizeof(T));
    rest_ = rest_.subspan(sizeof(T));
    return true;
  }

  [[nodiscard]] bool read(ConstBytes& bytes, std::size_t size_bytes) noexcept {
    if (rest_.size() < size_bytes) return false;
    bytes = rest_.first(size_bytes);
    rest_ = rest_.subspan(size_bytes);
    return true;
  }

  /// Reads a value that must be all that is left.
  template <WireStruct T>
  [[nodiscard]] bool read_last(T& value) noexcept {
    return rest_.size() == sizeof(T) && read(value);
  }

  [[nodiscard]] ConstBytes rest() const noexcept { return rest_; }

 private:
  ConstBytes rest_;
};

}  // namespace keel::detail
