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

}  // namespace keel::ofi
