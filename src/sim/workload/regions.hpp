// The family of regions: their owners make them, look at them, and take them back at any moment.
#pragma once

#include "sim/workload/memory_model.hpp"

namespace keel::detail::sim {

class RegionWorkload final : public Workload {
 public:
  explicit RegionWorkload(Run& run)
      : run_(run), weight_factor_(run.random().pick({0U, 1U, 1U, 3U})) {}

  /// A factor for the weights of all that concerns remote memory. Some seeds leave it to messages.
  [[nodiscard]] unsigned weight_factor() const noexcept { return weight_factor_; }
  [[nodiscard]] MemoryModel& model() noexcept { return model_; }
  /// Mostly one that is registered on that host, and rarely any that there has been.
  [[nodiscard]] RegionRecord* pick(HostId host);
  /// Has the owner look at its regions, or rarely deregister this one, amid the packets to come.
  void race_with_owner(RegionRecord& region);
  /// Shows the model what the actor's regions hold.
  void local_read(const Actor& actor);

  std::vector<Action> actions() override;
  void verify() override;

 private:
  RegionRecord& create(Actor& actor);
  [[nodiscard]] RegionRecord* pick_registered(const Actor& actor);
  void deregister(RegionRecord& region);

  Run& run_;
  unsigned weight_factor_;
  std::deque<RegionRecord> regions_;
  MemoryModel model_{run_};
};

}  // namespace keel::detail::sim
