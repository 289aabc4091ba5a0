// Copies the pieces of a packed payload, and checks their order and their sizes.
#include "sim/workload/packed_payload.hpp"

#include <algorithm>

namespace keel::detail::sim {

std::size_t PackedPayload::pack(std::size_t offset, MutableBytes into) noexcept {
  constexpr std::size_t least_room_bytes = 4096;
  const ConstBytes rest = memory_.subspan(next_);
  was_misused_ |=
      offset != next_ || rest.empty() || into.size() < std::min(rest.size(), least_room_bytes);
  const std::size_t size_bytes = std::min({rest.size(), into.size(), step_bytes_});
  std::ranges::copy(rest.first(size_bytes), into.begin());
  next_ += size_bytes;
  return size_bytes;
}

void PackedPayload::unpack(std::size_t offset, ConstBytes piece) noexcept {
  const MutableBytes rest = memory_.subspan(next_);
  was_misused_ |= offset != next_ || piece.empty() || piece.size() > rest.size();
  if (was_misused_) return;
  std::ranges::copy(piece, rest.begin());
  next_ += piece.size();
}

}  // namespace keel::detail::sim
