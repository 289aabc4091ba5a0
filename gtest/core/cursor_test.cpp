// The cursor over an operation's memory, against a plain list of its bytes' addresses.
#include "mem/cursor.hpp"

#include "core/fixture.hpp"

namespace keel::detail::scripted {
namespace {

using Places = std::vector<std::byte*>;

Places places_of(std::span<const MutableBytes> pieces) {
  Places places;
  for (const MutableBytes piece : pieces) {
    for (std::byte& byte : piece) places.push_back(&byte);
  }
  return places;
}

void expect_gathers_a_prefix(const Cursor& cursor, const Places& left, std::size_t most_bytes) {
  Cursor::PieceArray<std::byte> batch;
  const auto pieces = cursor.gather(batch, most_bytes);
  const Places gathered = places_of(pieces);
  const std::size_t wanted = std::min(most_bytes, left.size());
  ASSERT_TRUE(gathered.size() == wanted || (gathered.size() < wanted && pieces.size() == 64));
  EXPECT_TRUE(std::equal(gathered.begin(), gathered.end(), left.begin()));
  for (const MutableBytes piece : pieces) EXPECT_FALSE(piece.empty());
}

TEST(Cursor, GathersWritesSkipsAndLimitsLikeAFlatList) {
  for (std::uint32_t seed = 1; seed <= 200; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 chance(seed);
    Bytes memory(2000);
    Bytes expected = memory;
    std::vector<MutableBytes> pieces(chance() % 100);
    for (std::size_t index = 0; index < pieces.size(); ++index) {
      pieces[index] = MutableBytes(memory).subspan(1980 - 20 * index, chance() % 20);
    }
    Places left = places_of(pieces);
    BlockPool pool;
    Cursor cursor(MutableBuffers(pieces), pool);
    left.resize(std::min<std::size_t>(left.size(), chance() % 1500));
    cursor.limit(left.size());
    const Places all = left;
    while (!left.empty()) {
      ASSERT_EQ(cursor.offset(), all.size() - left.size());
      expect_gathers_a_prefix(Cursor(cursor), left, left.size());
      ASSERT_EQ(cursor.remaining(), left.size());
      ASSERT_EQ(cursor.front().data(), left.front());
      EXPECT_EQ(cursor.is_contiguous(), cursor.front().size() == left.size());
      expect_gathers_a_prefix(cursor, left, chance() % 1500);
      const Bytes data = pattern(chance() % 60);
      const std::size_t step = std::min(data.size(), left.size());
      if (chance() % 4 == 0) {
        cursor.advance(data.size());
      } else {
        cursor.write(data);
        for (std::size_t at = 0; at < step; ++at) expected[left[at] - memory.data()] = data[at];
      }
      left.erase(left.begin(), left.begin() + static_cast<std::ptrdiff_t>(step));
    }
    EXPECT_TRUE(cursor.front().empty());
    EXPECT_EQ(memory, expected);
    cursor.rewind();
    Bytes scratch;
    const ConstBytes flat = cursor.flatten(scratch);
    ASSERT_EQ(flat.size(), all.size());
    for (std::size_t at = 0; at < all.size(); ++at) ASSERT_EQ(flat[at], *all[at]);
  }
}

TEST(Cursor, MemoryThatCannotBeRealHasNoSize) {
  const std::byte byte{};
  EXPECT_EQ(checked_size(ConstBuffers(nullptr, 0)), 0U);
  EXPECT_EQ(checked_size(ConstBuffers(nullptr, 1)), std::nullopt);
  const std::vector<ConstBytes> wraps_to_zero(4, ConstBytes(&byte, std::size_t{1} << 62));
  EXPECT_EQ(checked_size(ConstBuffers(wraps_to_zero)), std::nullopt);
}

}  // namespace
}  // namespace keel::detail::scripted
