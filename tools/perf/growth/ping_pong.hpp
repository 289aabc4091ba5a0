// One side of a ping-pong of 8-byte tagged messages, on a worker of its own.
#pragma once

#include <cstddef>
#include <cstdint>

#include "perf/growth/workers.hpp"

namespace keel::perf {

/// The alignment keeps two adjacent objects from sharing a cache line.
class alignas(128) PingPong {
 public:
  struct Mode {
    /// Waits in `Worker::wait`, instead of spinning on `progress`.
    bool sleeps = false;
    bool sets_deadlines = false;
    /// Probes for each message, and posts the receive only after the message has arrived.
    bool probes = false;
  };

  /// Publishes its address at `slot`, and connects to the one at `slot ^ 1`. The even slot
  /// initiates.
  PingPong(const GrowthConfig& config, Worker worker, const AddressExchange& addresses,
           std::size_t slot);

  [[nodiscard]] Worker& worker() noexcept { return worker_; }
  [[nodiscard]] Endpoint peer() const noexcept { return peer_; }

  /// One round trip, in which the responder echoes the initiator's word. Both sides return it.
  std::uint64_t round_trip(std::uint64_t word, const Mode& mode);
  /// Warms up, and times `iterations` round trips. The value is half of one, in microseconds.
  Sample measure(std::uint64_t iterations, const Mode& mode);
  /// Spins until the request has succeeded.
  void await(Request request, std::string_view what);

 private:
  void finish(Request request, const Mode& mode, std::string_view what);

  bool initiates_;
  bool is_warm_ = false;
  std::uint64_t outgoing_ = 0;
  std::uint64_t incoming_ = 0;
  TimePoint stamp_;
  Endpoint peer_ = Endpoint::none;
  // Declared last, so that it is destroyed before the buffers of its requests.
  Worker worker_;
};

}  // namespace keel::perf
