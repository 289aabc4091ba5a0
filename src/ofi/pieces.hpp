// A client's scatter/gather lists as Keel's buffers.
#pragma once

#include <rdma/fabric.h>

#include <algorithm>
#include <array>
#include <vector>

#include "keel/buffers.hpp"
#include "ofi/limits.hpp"

namespace keel::ofi {

template <class Byte>
class Pieces {
 public:
  Pieces(const iovec* list, std::size_t count) {
    fill(list, count, [](const iovec& each) { return std::pair(each.iov_base, each.iov_len); });
  }
  Pieces(const fi_ioc* list, std::size_t count, std::size_t element_bytes) {
    fill(list, count, [&](const fi_ioc& each) {
      return std::pair(each.addr, std::min(each.count, small_bytes + 1) * element_bytes);
    });
  }
  /// `list` has at most `max_pieces`.
  explicit Pieces(std::span<const MutableBytes> list) {
    fill(list.data(), list.size(),
         [](MutableBytes each) { return std::pair(each.data(), each.size()); });
  }

  /// A list that is too long or missing becomes bytes at null, which `size_of` refuses.
  operator Buffers<Byte>() const noexcept {
    if (count_ > 1) return std::span(pieces_).first(count_);
    return {pieces_[0].data(), pieces_[0].size()};
  }

 private:
  void fill(const auto* list, std::size_t count, auto bytes_of) {
    if (count > max_pieces || (list == nullptr && count > 0)) {
      pieces_[0] = {static_cast<Byte*>(nullptr), 1};
      return;
    }
    for (; count_ < count; ++count_) {
      const auto [data, size_bytes] = bytes_of(list[count_]);
      pieces_[count_] = {static_cast<Byte*>(data), size_bytes};
    }
  }

  std::array<std::span<Byte>, max_pieces> pieces_{};
  std::size_t count_ = 0;
};

using ConstPieces = Pieces<const std::byte>;
using MutablePieces = Pieces<std::byte>;

/// Whether an `fi_msg_rma` or an `fi_msg_atomic` has a remote list of a length that is allowed.
[[nodiscard]] bool has_remote_pieces(const auto* message) noexcept {
  return message != nullptr && message->rma_iov != nullptr && message->rma_iov_count > 0 &&
         message->rma_iov_count <= max_extents;
}

/// More than any limit allows, for buffers that are not valid.
inline constexpr std::size_t invalid_size = SIZE_MAX;

template <class Byte>
[[nodiscard]] std::size_t size_of(const Buffers<Byte>& buffers) noexcept {
  std::size_t total = 0;
  for (const std::span<Byte> piece : buffers.pieces()) {
    if (piece.empty()) continue;
    if (piece.data() == nullptr || piece.size() > max_message_bytes - total) return invalid_size;
    total += piece.size();
  }
  return total;
}

inline void append(std::vector<std::byte>& to, const ConstBuffers& data) {
  for (const ConstBytes piece : data.pieces()) to.insert(to.end(), piece.begin(), piece.end());
}

/// `data` is as long as the pieces together, which are filled in their order.
inline void scatter(ConstBytes data, std::span<const MutableBytes> pieces) {
  for (const MutableBytes piece : pieces) {
    std::ranges::copy(data.first(piece.size()), piece.begin());
    data = data.subspan(piece.size());
  }
}

}  // namespace keel::ofi
