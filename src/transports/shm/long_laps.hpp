// Decides which of a worker's rings may use their whole length.
//
// Bulk data passes fastest through a ring that is larger than a core's private cache: a line then
// comes from the shared cache, and is not taken from the other core. But such a ring for each of
// many peers would cost too much memory, so only a few of them get long laps at a time.
#pragma once

#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>

#include "base/pinned.hpp"
#include "keel/operations.hpp"
#include "transports/shm/producer.hpp"

namespace keel::detail::shm {

class LongLaps : Pinned {
 public:
  static constexpr std::size_t most_rings = 8;
  /// Touching the pages takes a millisecond, which a lane with one large message is spared.
  static constexpr std::uint32_t bulky_laps_to_qualify = 4;
  static constexpr std::chrono::seconds idle_time_to_lose{1};

  /// Whether the lap that `producer` is in may be long. It may take that right from an idle one.
  [[nodiscard]] bool grant(Producer& producer, TimePoint now);
  void forget(const Producer& producer) noexcept;

 private:
  struct Holder {
    Producer* producer = nullptr;
    TimePoint last_grant = TimePoint::min();
  };

  std::array<Holder, most_rings> holders_{};
};

}  // namespace keel::detail::shm
