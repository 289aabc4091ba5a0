// The workload of regions: their owners register, read and deregister them at any moment.
#pragma once

#include "sim/workload/memory_model.hpp"

namespace keel::detail::sim {

class RegionWorkload final : public Workload {
 public:
  explicit RegionWorkload(Run& run)
      : Workload(run), weight_factor_(run.random().pick({0U, 1U, 1U, 3U})) {}

  /// Scales the weights of all RMA and region actions. It is zero in seeds that only send messages.
  [[nodiscard]] unsigned weight_factor() const noexcept { return weight_factor_; }
  [[nodiscard]] MemoryModel& model() noexcept { return model_; }
  /// Usually a region that is registered on `host`, and rarely any region, even a deregistered one.
  [[nodiscard]] RegionRecord* pick(HostId host);
  /// Like `pick`, but it often makes another region while the host has only one.
  [[nodiscard]] RegionRecord* pick_among_several(HostId host);
  /// The region's key. For half of the invalid accesses it claims a larger size and all rights, so
  /// that they pass the initiator's checks and test the target's.
  [[nodiscard]] RemoteKey key_for(const RmaAccess& access, const RegionRecord& region);
  /// Makes the owner read its regions, or sometimes deregister this one, at a coming packet.
  void race_with_owner(RegionRecord& region);
  /// Records the contents of the actor's regions in the model.
  void local_read(const Actor& actor);

  std::vector<Action> actions() override;
  void verify() override;

 private:
  RegionRecord& create(Actor& actor);
  [[nodiscard]] RegionRecord* pick_registered(const Actor& actor);
  void deregister(RegionRecord& region);

  unsigned weight_factor_;
  std::deque<RegionRecord> regions_;
  MemoryModel model_{run_};
};

}  // namespace keel::detail::sim
