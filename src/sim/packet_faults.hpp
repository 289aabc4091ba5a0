// The faults that a rule aims at one packet in the simulated network: holding and duplicating it.
#pragma once

#include <array>
#include <list>
#include <map>
#include <memory>
#include <optional>

#include "keel/sim.hpp"
#include "proto/wire/bond_packets.hpp"
#include "sim/tapped_lane.hpp"
#include "transports/sim/lane.hpp"

namespace keel::detail::sim {

class Simulation;

/// The packets that name a request, so that their receiver can tell that a copy is stale even with
/// no bond. A bond tells that of any packet of its flow, by its position.
inline constexpr std::array duplicable_packets = {PacketType::rtr, PacketType::fin,
                                                  PacketType::cancel, PacketType::answer};

/// `lane` must belong to a world's worker.
[[nodiscard]] inline SimLane& sim_lane_of(const TappedLane& lane) {
  return static_cast<SimLane&>(lane.inner());
}

/// Acts on the packets that one worker has just sent.
class PacketFaults : NonMovable {
 public:
  PacketFaults(Simulation& simulation, HostId host, bool has_bonds)
      : simulation_(simulation), host_(host), has_bonds_(has_bonds) {}

  /// Throws unless `rule`, which holds or duplicates packets of `kind`, can be carried out.
  void check(const keel::sim::Rule& rule, std::optional<PacketType> kind) const;

  void hold(TappedLane& lane, const Packet& packet, Duration duration);
  void duplicate(TappedLane& lane, const Packet& packet, Duration delay);

  void on_sent(TappedLane& lane, const Packet& packet);
  void on_closed(const TappedLane& lane);

 private:
  struct Copy {
    TappedLane* lane;
    Bytes frame;
    TimePoint due;
    std::optional<std::uint64_t> awaited_send_id;  // of the FIN that the copy of an RTR must follow
    std::optional<std::uint64_t> position;         // in the flow of a bond
    Duration pause{};  // for which it has last waited for the end of a chunk
  };

  void add_copy(TappedLane& lane, const Packet& packet, Duration delay);
  void follow_flow(const TappedLane& lane, const Packet& packet);
  void schedule(const std::shared_ptr<Copy>& copy);
  void send(const std::shared_ptr<Copy>& copy);

  Simulation& simulation_;
  HostId host_;
  bool has_bonds_;
  /// For each lane of a bond, the SEEK that would say where its next bytes lie.
  std::map<const TappedLane*, Seek> flows_;
  std::list<std::shared_ptr<Copy>> copies_;  // not sent yet
};

}  // namespace keel::detail::sim
