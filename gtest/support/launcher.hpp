// A stage is a way to run the parts of a test side by side, each with a worker of its own.
#pragma once

#include <chrono>
#include <cstddef>
#include <functional>
#include <optional>
#include <span>

#include "keel/keel.hpp"
#include "support/payload.hpp"

namespace keel::test {

/// How long any one wait may take. Only a failing test waits for this long.
inline constexpr std::chrono::seconds wait_limit{60};

/// A part's link to the other parts, which does not go through Keel. Parts are named by index.
class OobChannel {
 public:
  virtual ~OobChannel() = default;

  /// Leaves a short note for a part. Notes to one part stay in order.
  virtual void post(std::size_t to, ConstBytes note) = 0;
  /// Waits for a part's next note, or gives nothing once it has retired or ended. Drives `worker`
  /// meanwhile, unless it is null.
  virtual std::optional<Bytes> take(std::size_t from, Worker* worker) = 0;
  /// Tells the others that no more notes will come.
  virtual void retire() = 0;
  /// Ends the part's worker as abruptly as the stage can. It need not return.
  virtual void die(Worker& worker) = 0;
};

struct Participant {
  Settings settings;
  WorkerOptions options;
  std::function<void(Worker&, OobChannel&)> body;
};

/// Returns when every part has ended. What fails in a part fails the current test.
using Launcher = std::function<void(std::span<const Participant>)>;

void run_on_threads(std::span<const Participant> parts);
/// Each part gets a forked child, so it sees a copy of what it captures.
void run_in_processes(std::span<const Participant> parts);

/// A worker that offers only the loopback interface and no verbs, unless `settings` say otherwise.
[[nodiscard]] Worker make_worker(const Settings& settings = {}, const WorkerOptions& options = {});

}  // namespace keel::test
