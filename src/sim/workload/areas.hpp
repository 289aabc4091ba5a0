// The family of regions: their owners make them, look at them, and take them back at any moment.
#pragma once

#include "sim/workload/memory_model.hpp"

namespace keel::detail::sim {

class Areas final : public Family {
 public:
  explicit Areas(Run& run) : run_(run), emphasis_(run.random().pick({0U, 1U, 1U, 3U})) {}

  /// A factor for the weights of all that concerns remote memory. Some seeds leave it to messages.
  [[nodiscard]] unsigned emphasis() const noexcept { return emphasis_; }
  [[nodiscard]] MemoryModel& model() noexcept { return model_; }
  /// Mostly one that is registered on that host, and rarely any that there has been.
  [[nodiscard]] Area* pick(HostId host);
  /// Has the owner look at its regions, or rarely deregister this one, amid the packets to come.
  void ambush(Area& area);
  /// Shows the model what the actor's regions hold.
  void look(const Actor& actor);

  std::vector<Action> actions() override;
  void audit() override;

 private:
  Area& create(Actor& actor);
  [[nodiscard]] Area* pick_registered(const Actor& actor);
  void deregister(Area& area);

  Run& run_;
  unsigned emphasis_;
  std::deque<Area> areas_;
  MemoryModel model_{run_};
};

}  // namespace keel::detail::sim
