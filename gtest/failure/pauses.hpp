// Helpers for peers that stop calling `progress` in the middle of a transfer.
#pragma once

#include "support/role.hpp"

namespace keel::test {

/// Far more than rings and socket buffers hold.
inline constexpr std::size_t huge_bytes = 32 * mib;

/// How much rendezvous data the role has received.
inline std::uint64_t bytes_moved(Role& me) {
  return me.counter("bytes_read_directly") + me.counter("bytes_streamed_in");
}

/// Both roles call this. Once data has begun to move, it returns rank 0's send or rank 1's receive.
/// Rank 1 must then stop driving its worker, so that the buffers between them fill.
inline Incoming start_huge_transfer(Role& me, Tag tag) {
  if (me.rank == 0) {
    const Request sent = me.post_send(tag, huge_bytes);
    me.barrier();
    return {sent, {}};
  }
  const Incoming incoming = me.post_receive({.tag = tag}, huge_bytes);
  me.until([&] { return bytes_moved(me) > 0; });
  me.idle_barrier();
  return incoming;
}

/// Both roles call this. Rank 1 computes for `time`, while rank 0 has more to send than fits.
inline void compute_with_full_buffers(Role& me, Duration time) {
  const Incoming transfer = start_huge_transfer(me, 1);
  if (me.rank == 0) {
    EXPECT_EQ(me.worker.wait(transfer.request, time).status, Status::pending);
    me.barrier();
    EXPECT_EQ(me.status(transfer.request), Status::ok);
  } else {
    me.idle_barrier();
    me.expect(transfer, 1, huge_bytes);
  }
  me.exchange_messages();
  EXPECT_TRUE(me.disconnects.empty());
  me.barrier();
}

}  // namespace keel::test
