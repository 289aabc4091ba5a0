// A packed payload never lies in memory as a whole, and is packed once even if it must be resent.
#include <cstring>

#include "promise/workers.hpp"
#include "support/allocator.hpp"
#include "support/packers.hpp"
#include "support/payload.hpp"
#include "support/resets.hpp"

namespace keel::test {
namespace {

class PackedPayload : public Workers {
 protected:
  /// Moves `size_bytes` as a message and as a stream. `on_pack` runs for each piece.
  void transfer(std::size_t size_bytes, const std::function<void()>& on_pack) {
    const Bytes data = pattern(size_bytes, 1);
    Bytes& room = buffer(size_bytes);
    Worker& sender = add_worker();
    Worker& receiver = add_worker();
    const auto [there, back] = connect_pair(sender, receiver);
    bytes_before = allocated_bytes();
    for (const bool is_stream : {false, true}) {
      CheckedPacker packer(data);
      CheckedUnpacker unpacker(room);
      packer.on_call = on_pack;
      const Request send = is_stream ? sender.send_stream(there, packer.payload())
                                     : sender.send(there, 1, packer.payload());
      const Request receive =
          is_stream ? receiver.receive_stream(back, unpacker.buffer(), {.wait_all = true})
                    : receiver.receive({.tag = 1}, unpacker.buffer());
      EXPECT_EQ(status(receiver, receive), Status::ok);
      EXPECT_EQ(status(sender, send), Status::ok);
      EXPECT_EQ(packer.packed_bytes, size_bytes);
      EXPECT_EQ(unpacker.unpacked().size(), size_bytes);
      EXPECT_EQ(std::memcmp(room.data(), data.data(), size_bytes), 0);
      std::memset(room.data(), 0, size_bytes);
    }
  }

  std::size_t bytes_before = 0;
};
KEEL_ON_EACH_TRANSPORT(PackedPayload);

TEST_P(PackedPayload, NoCopyOfTheWholeIsMade) {
  constexpr std::size_t size = 32 * mib;
  std::size_t peak_bytes = 0;
  const auto note_peak = [&] { peak_bytes = std::max(peak_bytes, allocated_bytes()); };
  transfer(size, note_peak);
  EXPECT_LT(peak_bytes, bytes_before + size / 2);
}

using PackedPayloadOnTcp = PackedPayload;
INSTANTIATE_TEST_SUITE_P(, PackedPayloadOnTcp, testing::Values("tcp"),
                         [](const auto& transport) { return transport.param; });

TEST_P(PackedPayloadOnTcp, ResetsLoseNothingAndPackNothingTwice) {
  std::size_t pieces = 0;
  std::size_t resets = 0;
  transfer(8 * mib, [&] {
    if (++pieces % 50 == 0 && reset_tcp_connections() > 0) ++resets;
  });
  EXPECT_GE(resets, 2U);
  EXPECT_GT(count(workers[0], "replayed_bytes"), 0U);
}

}  // namespace
}  // namespace keel::test
