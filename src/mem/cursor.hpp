// A cursor over the memory of one operation.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "base/bytes.hpp"
#include "keel/buffers.hpp"

namespace keel::detail {

inline constexpr std::size_t largest_buffer_bytes = std::size_t{1} << 62;

/// Whether it is one valid piece: the case that the short ways are for.
template <class Byte>
[[nodiscard]] bool is_one_piece(const Buffers<Byte>& buffers,
                                std::size_t most_bytes = largest_buffer_bytes) noexcept {
  if (buffers.is_list()) return false;
  const std::span<Byte>& piece = buffers.pieces().front();
  return piece.size() <= most_bytes && (piece.data() != nullptr || piece.empty());
}

/// The total size; nothing if a piece is null but not empty, or if the total cannot be real.
template <class Byte>
[[nodiscard]] std::optional<std::size_t> checked_size(const Buffers<Byte>& buffers) noexcept {
  if (is_one_piece(buffers)) [[likely]]
    return buffers.pieces().front().size();
  std::size_t total = 0;
  for (const std::span<Byte>& piece : buffers.pieces()) {
    if (piece.data() == nullptr && !piece.empty()) return std::nullopt;
    if (piece.size() > largest_buffer_bytes - total) return std::nullopt;
    total += piece.size();
  }
  return total;
}

/// It writes only when asked to, so it also serves for memory that is only sent.
class Cursor {
 public:
  /// As many pieces as a lane takes in one call.
  template <class Byte>
  using Batch = std::array<std::span<Byte>, 64>;

  /// Copies the list, not the bytes. `size_bytes` is the total.
  template <class Byte>
  void assign(const Buffers<Byte>& buffers, std::size_t size_bytes) {
    if (buffers.is_list()) [[unlikely]]
      return assign_list(buffers.pieces(), size_bytes);
    assign(unconst(buffers.pieces().front()));
  }
  void assign(MutableBytes single) noexcept {
    front_ = single;
    remaining_ = single.size();
    later_.clear();
  }

  /// Frees the copy of a long list, once the operation is over.
  void release() noexcept {
    if (later_.capacity() > most_kept_pieces) [[unlikely]]
      forget_list();
  }

  [[nodiscard]] std::size_t remaining() const noexcept { return remaining_; }
  [[nodiscard]] bool is_contiguous() const noexcept { return front_.size() >= remaining_; }
  /// The next contiguous bytes; empty only at the end.
  [[nodiscard]] MutableBytes front() const noexcept {
    return front_.first(std::min(front_.size(), remaining_));
  }

  /// Ignores all after the next `size_bytes`.
  void limit(std::size_t size_bytes) noexcept { remaining_ = std::min(remaining_, size_bytes); }

  void advance(std::size_t size_bytes) noexcept {
    consume(size_bytes, [](MutableBytes /*piece*/) {});
  }

  /// Copies as much of `from` as fits, and advances. Bytes that are in place already stay.
  void write(ConstBytes from) noexcept {
    consume(from.size(), [&](MutableBytes piece) {
      if (piece.data() != from.data()) copy_bytes(piece.data(), from.data(), piece.size());
      from = from.subspan(piece.size());
    });
  }

  /// Calls `visit` for each remaining piece while it returns true, without advancing.
  template <class Visit>
  void peek(std::size_t most_bytes, Visit visit) const {
    std::size_t left = std::min(most_bytes, remaining_);
    MutableBytes piece = front_;
    for (auto next = later_.rbegin(); left > 0; piece = *next++) {
      piece = piece.first(std::min(piece.size(), left));
      left -= piece.size();
      if (!visit(piece) || left == 0) return;
    }
  }

  /// The next pieces, as far as `batch` and `most_bytes` go.
  template <class Byte>
  [[nodiscard]] std::span<const std::span<Byte>> gather(Batch<Byte>& batch,
                                                        std::size_t most_bytes) const {
    std::size_t count = 0;
    peek(most_bytes, [&](MutableBytes piece) {
      batch[count++] = piece;
      return count < batch.size();
    });
    return std::span(batch).first(count);
  }

  /// What remains in one piece: where it lies, or else copied to `scratch`.
  [[nodiscard]] ConstBytes flatten(Bytes& scratch) const {
    if (is_contiguous()) return front();
    scratch.clear();
    peek(remaining_, [&](ConstBytes piece) { return append(scratch, piece), true; });
    return scratch;
  }

  /// What remains, as a list of its own.
  template <class Byte>
  [[nodiscard]] std::vector<std::span<Byte>> pieces() const {
    std::vector<std::span<Byte>> all;
    peek(remaining_, [&](MutableBytes piece) { return all.emplace_back(piece), true; });
    return all;
  }

 private:
  static constexpr std::size_t most_kept_pieces = 16;

  [[gnu::noinline]] void forget_list() noexcept { *this = {}; }

  template <class Piece>
  [[gnu::noinline]] void assign_list(std::span<const Piece> pieces, std::size_t size_bytes) {
    assign({});
    remaining_ = size_bytes;
    later_.reserve(pieces.size());
    std::for_each(pieces.rbegin(), pieces.rend(), [&](Piece piece) {
      if (!piece.empty()) later_.push_back(unconst(piece));
    });
    refill();
  }

  static MutableBytes unconst(ConstBytes piece) noexcept {
    return {const_cast<std::byte*>(piece.data()), piece.size()};
  }

  template <class Visit>
  void consume(std::size_t size_bytes, Visit visit) noexcept {
    size_bytes = std::min(size_bytes, remaining_);
    remaining_ -= size_bytes;
    while (size_bytes > 0) {
      const std::size_t step = std::min(size_bytes, front_.size());
      visit(front_.first(step));
      front_ = front_.subspan(step);
      size_bytes -= step;
      refill();
    }
  }

  void refill() noexcept {
    if (!front_.empty() || later_.empty()) return;
    front_ = later_.back();
    later_.pop_back();
  }

  MutableBytes front_;
  std::size_t remaining_ = 0;
  std::vector<MutableBytes> later_;  // last first, and none empty
};

}  // namespace keel::detail
