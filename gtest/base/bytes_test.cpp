// Copying and reading never step outside their bytes.
#include "base/bytes.hpp"

#include <gtest/gtest.h>

#include <array>

namespace keel::detail {
namespace {

// What would send pointers, or memory that is about to be freed, does not compile.
static_assert(std::is_convertible_v<std::vector<std::array<int, 2>>&, ConstBuffers>);
static_assert(!std::is_convertible_v<std::vector<std::string_view>&, ConstBuffers>);
static_assert(!std::is_convertible_v<std::vector<std::span<int>>&, ConstBuffers>);
static_assert(!std::is_convertible_v<std::vector<int>, ConstBuffers>);

TEST(Bytes, EverySmallSizeIsCopiedExactly) {
  for (std::size_t size = 0; size <= 40; ++size) {
    Bytes from(size);
    for (std::size_t index = 0; index < size; ++index) from[index] = std::byte(index + 1);
    Bytes to(size + 2);
    copy_bytes(&to[1], from.data(), size);
    from.insert(from.begin(), std::byte{0});
    from.emplace_back();
    EXPECT_EQ(to, from);
  }
}

TEST(Bytes, AReadThatDoesNotFitTakesNothing) {
  const std::array<std::uint16_t, 3> words{1, 2, 3};
  Reader reader(bytes_of(words));
  std::uint64_t too_wide = 0;
  std::uint16_t word = 0;
  ConstBytes part;
  EXPECT_FALSE(reader.read(too_wide));
  EXPECT_FALSE(reader.read(part, ~std::size_t{0}));
  EXPECT_FALSE(reader.read_last(word));
  EXPECT_TRUE(reader.read(part, 4));
  EXPECT_TRUE(reader.read_last(word));
  EXPECT_EQ(word, 3);
  EXPECT_TRUE(reader.rest().empty());
}

}  // namespace
}  // namespace keel::detail
