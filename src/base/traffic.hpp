// What one endpoint counts. An operation counts when it starts to move, whatever its outcome.
#pragma once

#include <cstdint>

namespace keel::detail {

struct TrafficCounts {
  struct Flow {
    void add(std::uint64_t size_bytes) noexcept {
      ++count;
      bytes += size_bytes;
    }
    void operator+=(const Flow& other) noexcept {
      count += other.count;
      bytes += other.bytes;
    }

    std::uint64_t count = 0;
    std::uint64_t bytes = 0;
  };

  void operator+=(const TrafficCounts& other) noexcept {
    sent += other.sent;
    received += other.received;
    puts += other.puts;
    gets += other.gets;
    atomics += other.atomics;
    stream_bytes_sent += other.stream_bytes_sent;
    stream_bytes_received += other.stream_bytes_received;
    lane_stalls += other.lane_stalls;
    credit_stalls += other.credit_stalls;
  }

  Flow sent;  // tagged and active messages, with the bytes of their payloads
  Flow received;
  Flow puts;  // each block of a batch is one
  Flow gets;
  std::uint64_t atomics = 0;
  std::uint64_t stream_bytes_sent = 0;
  std::uint64_t stream_bytes_received = 0;
  std::uint64_t lane_stalls = 0;
  std::uint64_t credit_stalls = 0;
};

}  // namespace keel::detail
