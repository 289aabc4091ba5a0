// A packer and an unpacker that check how they are called.
#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <cstdint>
#include <functional>

#include "keel/buffers.hpp"

namespace keel::test {

/// Packs the bytes of `source`.
class CheckedPacker final : public Packer {
 public:
  explicit CheckedPacker(ConstBytes source) : source_(source) {}

  [[nodiscard]] ConstBuffers payload() { return {*this, source_.size()}; }

  std::size_t pack(std::size_t offset, MutableBytes into) noexcept override {
    constexpr std::size_t least_room_bytes = 4096;
    EXPECT_EQ(offset, packed_bytes);
    EXPECT_GE(into.size(), std::min(least_room_bytes, source_.size() - offset));
    if (on_call) on_call();
    const std::size_t end = std::min(source_.size(), fails_at);
    const std::size_t size_bytes = std::min({into.size(), most_bytes, end - offset});
    std::ranges::copy(source_.subspan(offset, size_bytes), into.begin());
    packed_bytes += size_bytes;
    return size_bytes;
  }

  std::size_t most_bytes = SIZE_MAX;  // in one call
  std::size_t fails_at = SIZE_MAX;
  std::function<void()> on_call;
  std::size_t packed_bytes = 0;

 private:
  ConstBytes source_;
};

/// Unpacks into `room`.
class CheckedUnpacker final : public Unpacker {
 public:
  explicit CheckedUnpacker(MutableBytes room) : room_(room) {}

  [[nodiscard]] MutableBuffers buffer() { return {*this, room_.size()}; }
  [[nodiscard]] ConstBytes unpacked() const { return room_.first(unpacked_bytes_); }

  void unpack(std::size_t offset, ConstBytes piece) noexcept override {
    ASSERT_EQ(offset, unpacked_bytes_);
    ASSERT_LE(piece.size(), room_.size() - offset);
    if (on_call) on_call();
    std::ranges::copy(piece, room_.subspan(offset).begin());
    unpacked_bytes_ += piece.size();
  }

  std::function<void()> on_call;

 private:
  MutableBytes room_;
  std::size_t unpacked_bytes_ = 0;
};

}  // namespace keel::test
