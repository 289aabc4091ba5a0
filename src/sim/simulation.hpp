// Implements `World`: its nodes and tasks, and the loop that runs whichever is due next.
#pragma once

#include <list>
#include <memory>
#include <optional>
#include <vector>

#include "base/config.hpp"
#include "sim/process.hpp"
#include "sim/stage.hpp"
#include "sim/task.hpp"
#include "sim/trace.hpp"

namespace keel::detail::sim {

/// A simulated host. It outlives the restarts of its worker.
struct Node {
  HostId host = 0;
  std::shared_ptr<const Config> config;
  WorkerOptions options;
  Recorder recorder;
  std::size_t tasks = 0;
  Process* process = nullptr;  // null once the worker has been destroyed
  Worker worker;
};

struct Statistics {
  std::uint64_t faults = 0;
  std::uint64_t stale_dropped = 0;  // by the workers that have been destroyed
  std::uint64_t replays_taken_for_real = 0;
  std::vector<std::uint64_t> transitions;  // in the order of `transition_names`
};

class Simulation final : public keel::sim::Stage::Impl {
 public:
  Simulation(std::uint64_t seed, const keel::sim::Options& options);
  ~Simulation() override;

  [[nodiscard]] Network& network() noexcept { return network_; }
  [[nodiscard]] Statistics& statistics() noexcept { return statistics_; }
  /// Null if there is none.
  [[nodiscard]] Trace* trace() noexcept { return trace_ ? &*trace_ : nullptr; }

  Node& add_node(std::string_view name, const Settings& settings, const WorkerOptions& options);
  /// Throws if the worker is none of this world's.
  [[nodiscard]] Node& node(const Worker& worker);
  [[nodiscard]] Tap* tap(const Worker& worker) override { return node(worker).process; }

  void restart(Node& node);
  std::size_t add_link(Node& one, Node& other);
  /// The rule sees only the packets that `node` exchanges with `peer`.
  static void add_rule(Node& node, const Node& peer, keel::sim::Rule rule);
  void reset(Node& one, Node& other, const keel::sim::FaultScope& scope);
  void partition(Node& one, Node& other, const keel::sim::FaultScope& scope);
  void heal(Node& one, Node& other, const keel::sim::FaultScope& scope);
  void note_fault(HostId host, std::string_view what, std::string_view detail = {});

  void spawn(Node& node, std::function<void()> body);
  /// Each is unwound when it next runs.
  void kill_tasks(Node& node);
  [[nodiscard]] bool has_tasks() const noexcept { return !tasks_.empty(); }

  /// Lets the world run until `process`, if not null, has work, or `condition` holds, or `until`.
  /// False if none of them can ever happen.
  bool wait(Process* process, TimePoint until, const std::function<bool()>& condition = {});

 private:
  struct Wait {
    Process* process = nullptr;
    TimePoint until{};
    const std::function<bool()>* condition = nullptr;
  };
  struct TaskEntry {
    Node* node = nullptr;
    Wait wait{};
    bool running = false;
    bool killed = false;
    std::optional<Task> task{};
  };

  void boot(Node& node);
  void check(const Node& one, const Node& other, const keel::sim::FaultScope& scope) const;
  [[nodiscard]] std::string describe(const Node& other, const keel::sim::FaultScope& scope) const;
  [[nodiscard]] TimePoint ends_at(const Wait& wait) const;
  [[nodiscard]] bool step(TimePoint limit);
  void resume(TaskEntry& entry);
  void unwind_killed_tasks();
  bool wait_as_task(const Wait& wait);

  Network network_;
  Settings settings_;
  Statistics statistics_;
  std::optional<Trace> trace_;
  // Kept to the end, since objects on their stacks were never destroyed and may still be in use.
  std::list<TaskEntry> frozen_;
  std::list<Node> nodes_;
  // Replaced by a restart, but perhaps with a call still in progress.
  std::vector<Worker> replaced_;
  std::list<TaskEntry> tasks_;
  TaskEntry* current_ = nullptr;
  int waits_ = 0;  // in progress, outside tasks
};

}  // namespace keel::detail::sim
