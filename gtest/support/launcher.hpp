// A launcher runs the participants of a test concurrently, each with a worker of its own.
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

/// A participant's out-of-band channel to the others, which bypasses Keel. Participants are named
/// by their index.
class OobChannel {
 public:
  virtual ~OobChannel() = default;

  /// Sends a short message. Messages to one participant stay in order.
  virtual void post(std::size_t to, ConstBytes message) = 0;
  /// Waits for the next message from a participant, or returns nothing once it has retired or
  /// ended. Drives `worker` meanwhile, unless that is null.
  virtual std::optional<Bytes> take(std::size_t from, Worker* worker) = 0;
  /// Tells the others that no more messages will come.
  virtual void retire() = 0;
  /// Ends the participant's worker as abruptly as the launcher can. It may not return.
  virtual void die(Worker& worker) = 0;
};

struct Participant {
  Settings settings;
  WorkerOptions options;
  std::function<void(Worker&, OobChannel&)> body;
};

/// Returns when every participant has ended. A failure in one of them fails the current test.
using Launcher = std::function<void(std::span<const Participant>)>;

void run_on_threads(std::span<const Participant> participants);
/// Each participant runs in a forked child, so it sees a copy of what it captures.
void run_in_processes(std::span<const Participant> participants);

/// A worker that offers only the loopback interface and no verbs, unless `settings` say otherwise.
[[nodiscard]] Worker make_worker(const Settings& settings = {}, const WorkerOptions& options = {});

}  // namespace keel::test
