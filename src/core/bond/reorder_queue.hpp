// The parts of a peer's flow that have overtaken earlier ones, on another lane. A stream's bytes
// mostly go straight to their place, and are only noted here. All else is copied.
#pragma once

#include <cstdint>
#include <map>

#include "base/bytes.hpp"
#include "transports/transfer.hpp"

namespace keel::detail {

class ReorderQueue {
 public:
  /// A range of the flow. No two overlap.
  struct Run {
    enum class Kind : std::uint8_t {
      frames,  // each lies in `bytes`, behind its size
      copied,  // a part of a stream, which lies in `bytes`
      placed,  // a part of a stream, which lies in its receive buffer
    };

    Kind kind;
    StreamId stream{};
    std::uint64_t size = 0;  // in the flow
    Bytes bytes{};
  };
  using FrameSize = std::uint32_t;

  [[nodiscard]] bool empty() const noexcept { return runs_.empty(); }
  /// True if it has more runs than a sender's log can cause.
  [[nodiscard]] bool is_overfull() const noexcept { return runs_.size() > most_runs; }

  // These two may throw. What the queue has already is ignored.

  /// False if it has the frame already.
  bool add_frame(std::uint64_t position, ConstBytes frame);
  void add_piece(std::uint64_t position, StreamId stream, ConstBytes piece, bool is_placed);

  /// Takes the first run out, if it starts at `position` or before.
  [[nodiscard]] std::map<std::uint64_t, Run>::node_type take_up_to(
      std::uint64_t position) noexcept {
    if (runs_.empty() || runs_.begin()->first > position) return {};
    return runs_.extract(runs_.begin());
  }
  void clear() noexcept { runs_.clear(); }

 private:
  static constexpr std::size_t most_runs = std::size_t{1} << 17;
  // A run stops growing here, since each reallocation copies it again.
  static constexpr std::size_t most_joined_bytes = std::size_t{64} << 10;

  struct Gap {
    std::uint64_t position;
    std::uint64_t size;
  };

  [[nodiscard]] Gap first_gap_from(std::uint64_t position) const noexcept;
  [[nodiscard]] Run& run_ending_at(std::uint64_t position, Run::Kind kind, StreamId stream);

  std::map<std::uint64_t, Run> runs_;  // by position
};

}  // namespace keel::detail
