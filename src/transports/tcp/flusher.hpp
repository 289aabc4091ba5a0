// A thread that writes what lanes have buffered, if their worker stops calling `progress`.
#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <thread>

#include "base/list.hpp"
#include "keel/operations.hpp"
#include "util/non_movable.hpp"

namespace keel::detail::tcp {

/// Holds bytes that must go out with no further call from the worker.
class Flushable : public ListHook<Flushable> {
 public:
  /// Writes what the socket takes, and calls `Flusher::remove` if that is all. The mutex is held.
  virtual void write_held() = 0;

 protected:
  ~Flushable() = default;
};

class Flusher : NonMovable {
 public:
  Flusher() = default;
  ~Flusher();

  /// Guards every `Flushable`, and must be held for the calls below.
  [[nodiscard]] std::mutex& mutex() noexcept { return mutex_; }

  /// Starts the thread if it has not been tried yet. False if there is none.
  [[nodiscard]] bool start();
  void add(Flushable& holder);
  void remove(Flushable& holder) noexcept;

 private:
  enum class State : std::uint8_t { unstarted, unavailable, ticking, parked, stopping };

  void run();
  [[nodiscard]] bool is_overdue() const;
  void write_all();
  [[nodiscard]] bool park(std::unique_lock<std::mutex>& lock);

  std::mutex mutex_;
  List<Flushable> holders_;
  State state_ = State::unstarted;
  // Written under the mutex. The thread reads them without it, and so does not contend with a
  // worker that flushes by itself. They are only hints and order nothing, so all access is relaxed.
  std::atomic<std::uint64_t> additions_{0};
  std::atomic<TimePoint> held_since_{TimePoint::max()};
  std::condition_variable unparked_;
  std::thread thread_;
};

}  // namespace keel::detail::tcp
