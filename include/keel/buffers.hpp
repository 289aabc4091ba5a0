// Views of the caller's memory: one contiguous piece, or a scatter/gather list.
#pragma once

#include <cstddef>
#include <ranges>
#include <span>
#include <type_traits>

namespace keel {

using ConstBytes = std::span<const std::byte>;
using MutableBytes = std::span<std::byte>;

namespace detail {

// Contiguous plain values that outlive the expression: a temporary container would dangle. Spans
// and string views are no plain values, since it would be their pointers that travelled.
template <class Range, class Byte>
concept PlainRange =
    std::ranges::contiguous_range<Range> && std::ranges::sized_range<Range> &&
    std::ranges::borrowed_range<Range> &&
    std::is_trivially_copyable_v<std::ranges::range_value_t<Range>> &&
    !std::ranges::borrowed_range<std::ranges::range_value_t<Range>> &&
    (std::is_const_v<Byte> ||
     !std::is_const_v<std::remove_reference_t<std::ranges::range_reference_t<Range>>>);

template <class Range, class Byte>
concept PieceRange = std::ranges::contiguous_range<Range> && std::ranges::sized_range<Range> &&
    std::is_same_v<std::ranges::range_value_t<Range>, std::span<Byte>>;

}  // namespace detail

/// The memory of one operation. It must stay valid until the operation completes; a list's own
/// array need only last for the call.
template <class Byte>
class Buffers {
  using Void = std::conditional_t<std::is_const_v<Byte>, const void, void>;

 public:
  using Piece = std::span<Byte>;

  /// No bytes.
  Buffers() noexcept = default;
  Buffers(Void* data, std::size_t size_bytes) noexcept
      : single_(static_cast<Byte*>(data), size_bytes) {}

  /// The bytes of a span, vector, array or string of plain values.
  template <detail::PlainRange<Byte> Range>
  Buffers(Range&& range) noexcept  // NOLINT(bugprone-forwarding-reference-overload): constrained
      : Buffers(std::ranges::data(range),
                std::ranges::size(range) * sizeof(std::ranges::range_value_t<Range>)) {}

  /// A scatter/gather list: a range of `ConstBytes` to send, or of `MutableBytes` to receive.
  template <detail::PieceRange<Byte> Range>
  Buffers(const Range& pieces) noexcept
      : list_(std::ranges::data(pieces), std::ranges::size(pieces)) {}

  [[nodiscard]] bool is_list() const noexcept { return !list_.empty(); }
  [[nodiscard]] std::span<const Piece> pieces() const noexcept {
    return is_list() ? list_ : std::span<const Piece>(&single_, 1);
  }

 private:
  Piece single_;
  std::span<const Piece> list_;
};

using ConstBuffers = Buffers<const std::byte>;
using MutableBuffers = Buffers<std::byte>;

}  // namespace keel
