// Keel's simulator: ordinary workers on a simulated network, with a virtual clock, one seed, and
// faults on demand. Link `keel::sim`. It is meant for tests, so a wrong call throws `Exception`.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <iosfwd>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "keel/context.hpp"
#include "keel/export.hpp"
#include "keel/worker.hpp"

namespace keel::sim {

/// How the simulated network behaves without any fault. A chance runs from 0 to 1.
struct NetworkOptions {
  /// Each packet takes a time in this range. A lane keeps its order; different lanes do not.
  Duration min_delay = std::chrono::microseconds(1);
  Duration max_delay = std::chrono::microseconds(20);
  /// That a packet takes up to `max_stall` instead.
  double stall_chance = 0;
  Duration max_stall = std::chrono::milliseconds(200);
  /// A lane takes nothing more while its peer has this much unread.
  std::size_t window_bytes = std::size_t{256} * 1024;
  /// That a lane with room refuses a packet for a moment.
  double busy_chance = 0.05;
  /// That a part of a rendezvous payload is cut, when it is sent and again when it is delivered.
  double split_chance = 0.25;
  /// That a lane can read its peer's memory, as shared memory can.
  double readable_chance = 0.5;
  /// That such a lane refuses one read.
  double refused_read_chance = 0.1;
  /// That an old packet is delivered again behind a new one.
  double replay_chance = 0.05;
  /// At most 64 KiB.
  std::size_t eager_limit_bytes = 1024;
  /// Each worker has two transports, one with two routes, so that connections race. The
  /// preferred transport stands for shared memory, and carries early data.
  bool many_routes = false;
};

struct Options {
  NetworkOptions network{};
  /// For every worker. The `KEEL_*` variables are ignored, so that only the seed decides a run.
  Settings settings{};
  /// Gets a timeline in Chrome's trace format, which Perfetto opens. It must outlive the world.
  std::ostream* trace = nullptr;
};

enum class When { before_send, after_send, before_receive, after_receive };

enum class Fault {
  none,
  crash,  ///< As `Stage::crash`.
  pause,  ///< As `Stage::pause`, for `Rule::duration`.
  reset,  ///< Breaks the connection that the packet is on, as `World::reset` does.
  /// Delays the packet, and those behind it on its connection, for `Rule::duration`. After a long
  /// hold the endpoint replaces the connection. With the setting `reconnect` off, it may fail from
  /// 7/8 of `peer_timeout` on. It needs a `World`, and `When::after_send`.
  hold,
  /// Sends a copy of an open endpoint's packet after `Rule::duration`; not of "data", "ack",
  /// "seek", "drop" or "goodbye". With the setting `reconnect` off, the packet must be an "rtr",
  /// "fin", "cancel" or "answer", and the copy of an RTR also waits for the end of its rendezvous.
  /// It needs a `World`, and `When::after_send`.
  duplicate,
};

/// What to do to a worker, once, at one of its packets.
struct Rule {
  When when = When::after_send;
  /// One of `packet_kinds()`, or empty for any.
  std::string packet{};
  /// Which packet of that kind: 1 is the next.
  std::size_t nth = 1;
  Fault fault = Fault::none;
  Duration duration = std::chrono::seconds(1);
  /// Runs after the fault, and before the worker sends or receives anything else. It may do
  /// whatever a handler may.
  std::function<void()> then{};
};

/// Narrows a reset, a partition or a heal between two workers.
struct FaultScope {
  /// Only this link, as `World::add_link` numbers them. By default, all links between the two.
  std::optional<std::size_t> link{};
  /// A reset tells only the first worker. A partition or a heal acts only on the packets that
  /// travel to the first worker.
  bool one_sided = false;
};

/// The names that a rule knows, such as "rts_tag", "rtr", "fin" and "data".
[[nodiscard]] KEEL_API std::vector<std::string_view> packet_kinds();

/// What a `World` and an `Overlay` share: they own workers, and inject faults into them.
class KEEL_API Stage {
 public:
  Stage(const Stage&) = delete;
  Stage& operator=(const Stage&) = delete;
  Stage(Stage&&) = delete;
  Stage& operator=(Stage&&) = delete;

  void add_rule(Worker& worker, Rule rule);
  /// Cuts the worker off for good, with no word to its peers. What it has sent still arrives.
  void crash(Worker& worker);
  /// The worker neither sends nor receives for that long. Its connections stay up.
  void pause(Worker& worker, Duration duration);

  class Impl;

 protected:
  explicit Stage(std::unique_ptr<Impl> impl);
  /// Destroys the workers, and runs none of their handlers.
  ~Stage();
  [[nodiscard]] Impl& impl() const noexcept { return *impl_; }

 private:
  std::unique_ptr<Impl> impl_;
};

/// Simulated hosts with one worker each. Time passes inside the `run` calls, and inside any
/// worker's `wait` or `progress`. Meanwhile the world drives every worker that has no task.
class KEEL_API World : public Stage {
 public:
  explicit World(std::uint64_t seed, const Options& options = {});

  /// Others reach its listeners at "host:port". `settings` go on top of the world's. The worker is
  /// the only one of its context, on which `Context::create_worker` gives `unsupported`.
  Worker& add_worker(std::string_view host, const Settings& settings = {});
  /// Runs `task` as the worker's one program. It may block in the worker's calls and in `run_for`;
  /// only one task runs at a time. A crash unwinds it, by an exception that it must let through.
  /// In a destructor or another `noexcept` function, the task stops for good instead.
  void spawn(Worker& worker, std::function<void()> task);
  /// Crashes the worker, and puts a new one in its place: same host and ports, another address.
  void restart(Worker& worker);

  /// Two hosts start with one link, which has the number 0. This adds another, and returns its
  /// number. A connect takes any link that works, and prefers lower numbers. An endpoint fails over
  /// between the links that it had when it connected, and stripes its payloads over them.
  std::size_t add_link(Worker& one, Worker& other);

  using Stage::add_rule;
  /// The rule sees only the packets that `worker` exchanges with the host of `peer`.
  void add_rule(Worker& worker, Worker& peer, Rule rule);

  /// Breaks every connection between the two, and loses some of what is on its way. Their endpoints
  /// reconnect and replay it, or fail if the setting `reconnect` is off.
  void reset(Worker& one, Worker& other);
  void reset(Worker& one, Worker& other, const FaultScope& scope);
  /// Stops all traffic between the two. Their endpoints fail unless it heals by `peer_timeout`.
  void partition(Worker& one, Worker& other);
  void partition(Worker& one, Worker& other, const FaultScope& scope);
  void heal(Worker& one, Worker& other);
  void heal(Worker& one, Worker& other, const FaultScope& scope);

  void after(Duration delay, std::function<void()> action);
  /// Runs until nothing more can happen. False if a task is then blocked. What a task, an action or
  /// a handler throws comes out of the call that runs the world. A client that dials to get back
  /// to a better link stops after a minute without traffic, and so does not keep it running.
  bool run();
  /// Inside a task, this is time spent computing: the task's worker is not driven.
  void run_for(Duration duration);
  /// False if `limit` passes first, or nothing more can happen.
  bool run_until(const std::function<bool()>& condition, Duration limit = forever);

  [[nodiscard]] TimePoint now() const;
  /// A number below `bound`, which the seed decides.
  [[nodiscard]] std::uint64_t random(std::uint64_t bound);
};

/// Rules for workers on the real transports and the real clock. The caller drives each worker, and
/// injects faults only from the thread that drives it. A crashed worker sees its endpoints fail.
class KEEL_API Overlay : public Stage {
 public:
  Overlay();

  /// The worker belongs to `context`, as one from `Context::create_worker` does.
  Worker& add_worker(const Context& context);
};

/// What `check_seed` has found, over all the seeds so far.
struct Report {
  struct Violation {
    std::uint64_t seed = 0;
    std::string message{};
  };
  /// A row of one of the state machines.
  struct Transition {
    std::string name{};
    std::uint64_t taken = 0;
  };

  std::uint64_t seeds = 0;
  std::uint64_t operations = 0;
  std::uint64_t faults = 0;
  std::uint64_t stale_dropped = 0;
  /// The first of each seed that has any.
  std::vector<Violation> violations{};
  std::vector<Transition> transitions{};
};

/// Runs the random workload and faults of `seed`, checks Keel's promises, and adds to `report`.
KEEL_API void check_seed(std::uint64_t seed, Report& report, std::ostream* trace = nullptr);

/// Whether the allocation that this thread is about to make must fail. Keel replaces no allocator,
/// so `check_seed` fails allocations only in a program whose own `operator new` asks this first.
[[nodiscard]] KEEL_API bool allocation_fails() noexcept;

}  // namespace keel::sim
