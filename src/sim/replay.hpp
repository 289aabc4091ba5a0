// Records a host's incoming packets that carry an ID, and delivers them again where that ID is
// stale, to check that the worker drops them.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "proto/wire/rma_packets.hpp"
#include "sim/tapped_lane.hpp"
#include "transports/sim/random.hpp"

namespace keel::detail::sim {

/// Lanes are reliable, so a packet never comes twice while its exchange goes on. It may be replayed
/// on its own connection once the FIN or the answer has passed, and on any other at once.
class Recorder {
 public:
  struct Recording {
    std::uint64_t lane;
    Control control;  // for a stream's bytes, the RTR that asked for them
    PacketType kind;
    bool over = false;
    RmaReply answer{};

    [[nodiscard]] Packet packet() const;
  };

  void note(std::uint64_t lane, const Packet& packet, bool incoming);
  /// A random recording, if it is stale on `lane`.
  [[nodiscard]] std::optional<Recording> pick(std::uint64_t lane, Random& random) const;

 private:
  void add(const Recording& recording);

  std::vector<Recording> recordings_;
  std::size_t added_ = 0;
};

}  // namespace keel::detail::sim
