// One side of a ping-pong of 8-byte tagged messages, on a worker of its own.
#pragma once

#include <cstddef>
#include <cstdint>

#include "perf/growth/workers.hpp"

namespace keel::perf {

/// Two of them that lie side by side share no cache line.
class alignas(128) Player {
 public:
  struct Style {
    /// It waits in `Worker::wait`, and otherwise spins on `progress`.
    bool sleeps = false;
    bool sets_deadlines = false;
    /// It probes for each message, and posts the receive only once that has come.
    bool probes = false;
  };

  /// Connects to the player whose seat on the board differs in the lowest bit. The even one leads.
  Player(const Trial& trial, Worker worker, const Board& board, std::size_t seat);

  [[nodiscard]] Worker& worker() noexcept { return worker_; }
  [[nodiscard]] Endpoint peer() const noexcept { return peer_; }

  /// One round trip. The leader's word comes back, and either side returns it.
  std::uint64_t rally(std::uint64_t word, const Style& style);
  /// Warms up, and times `iterations` round trips. The value is half of one, in microseconds.
  Sample play(std::uint64_t iterations, const Style& style);
  /// Spins until the request has succeeded.
  void await(Request request, std::string_view what);

 private:
  void finish(Request request, const Style& style, std::string_view what);

  bool leads_;
  bool has_played_ = false;
  std::uint64_t outgoing_ = 0;
  std::uint64_t incoming_ = 0;
  TimePoint stamp_;
  Endpoint peer_ = Endpoint::none;
  // Last, so that it goes before the words that its operations refer to.
  Worker worker_;
};

}  // namespace keel::perf
