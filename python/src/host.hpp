// A worker as Python uses it, with all the memory that the worker may still touch. Every object of
// the module shares its host, which refuses calls once it has been closed or inherited by a fork.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <unordered_map>

#include "gil.hpp"
#include "job.hpp"
#include "keel/keel.hpp"
#include "util/non_movable.hpp"

namespace keel::python {

/// All calls need the GIL, unless they say otherwise.
class Host : NonMovable {
 public:
  explicit Host(Worker&& own) : own_(std::move(own)), worker_(own_) {}
  /// The world owns the worker, and calls `forget_worker` once it has destroyed that.
  Host(Worker& simulated, std::shared_ptr<Turn> turn)
      : worker_(simulated), turn_(std::move(turn)) {}
  ~Host();

  /// It raises if the worker cannot be used. Run no Python code between this and the call.
  [[nodiscard]] Worker& worker();
  /// For destructors, which do nothing if it gives null.
  [[nodiscard]] Worker* try_worker() noexcept;
  [[nodiscard]] bool is_open() const noexcept { return !is_inherited() && !is_closed_; }
  [[nodiscard]] bool is_inherited() const noexcept { return fork_count() != fork_count_; }
  [[nodiscard]] bool is_simulated() const noexcept { return turn_ != nullptr; }
  /// Runs a call that may take long without the GIL. The worker outlasts it.
  void call_slowly(const std::function<void(Worker&)>& call);
  /// Ends all waits, destroys the worker, and lets go of all memory.
  void close();
  /// A simulated worker has crashed. Its jobs end, but keep their memory.
  void abandon();
  void forget_worker() noexcept;

  [[nodiscard]] std::unique_ptr<Job> make_job(const char* kind, Endpoint endpoint);
  /// Takes a job that was never started and has only pins, for `make_job` to use again.
  void recycle(std::unique_ptr<Job> job) noexcept;
  /// Drives the worker for a few microseconds if that has paid of late, and tests the request.
  [[nodiscard]] Completion poll(Request request);
  /// Follows a job whose `request` has just been posted. `tested` is what `poll` has given, if any.
  void start(Job& job, const Completion& tested = {});
  /// Has the job end when `queue` has an entry. The caller holds `mutex`.
  void await_locked(Job& job, const void* queue) noexcept;
  /// Ends those jobs. The caller holds `mutex`, and needs no GIL.
  void announce_locked(const void* queue) noexcept;
  /// Whether the job has ended within `timeout`. It runs Python's signal handlers.
  [[nodiscard]] bool wait(Job& job, Duration timeout);
  /// It never sleeps, and keeps the GIL. If the job ends within `time`, it gives how long that
  /// took.
  [[nodiscard]] std::optional<Duration> spin(Job& job, Duration time);
  void cancel(Job& job, Job::Stop reason);
  void expire(Job& job);
  /// Cancels the receives that their callers will post again.
  void recall_receives();
  /// Takes a job that Python has dropped, and frees it now or after its end.
  void drop(std::unique_ptr<Job> job) noexcept;
  /// Lets go of the memory of a job that has ended.
  static void unpin(Job& job) noexcept;

  // For an event loop.

  /// False if the job has ended already. Otherwise `take_finished` will give its address.
  [[nodiscard]] bool watch(Job& job);
  /// Drives the worker for a bounded time, and arms it. False if there is more to do.
  [[nodiscard]] bool drive();
  [[nodiscard]] std::vector<std::uintptr_t> take_finished();
  /// It needs no GIL.
  [[nodiscard]] bool has_finished();

  /// Notes an endpoint that stays valid until it is closed. Once it has ended and nothing holds the
  /// result any more, the host closes it.
  std::shared_ptr<const void> hold(Endpoint endpoint);
  /// What `hold` has given, or null.
  [[nodiscard]] std::shared_ptr<const void> holder_of(Endpoint endpoint) const;

  /// The memory of the registered regions.
  std::map<Region, Pin> registered;
  /// Guards what the worker's handlers touch. Nothing else is locked or called while it is held.
  std::mutex mutex;

 private:
  void follow(Job& job, const Completion& tested = {});
  void collect(Job& job);
  void finish_locked(Job& job, const Completion& outcome) noexcept;
  void free_garbage() noexcept;
  void close_unused_endpoints();

  Worker own_;
  Worker& worker_;
  std::shared_ptr<Turn> turn_;
  const unsigned fork_count_ = fork_count();
  std::atomic<bool> is_closed_ = false;  // a wait reads it without the GIL
  bool has_worker_ = true;               // which may touch the memory of a job that has not ended
  int slow_calls_ = 0;
  unsigned fruitless_polls_ = 0;
  std::unique_ptr<Job> spare_;
  std::unordered_map<Endpoint, std::shared_ptr<const void>> held_;
  std::size_t held_after_sweep_ = 0;

  JobList pending_;
  JobList awaiting_;  // a queue
  JobList finished_;  // for the event loop
  JobList garbage_;
  std::atomic<bool> has_garbage_ = false;
};

/// The host is freed only by the process that made it, since another thread may have held one of
/// its locks at the fork.
template <class... Arguments>
[[nodiscard]] std::shared_ptr<Host> make_host(Arguments&&... arguments) {
  return {new Host(std::forward<Arguments>(arguments)...), [](Host* host) {
            if (!host->is_inherited()) delete host;
          }};
}

/// Raises unless `status` is `ok`.
void check(Status status, const char* what);

}  // namespace keel::python
