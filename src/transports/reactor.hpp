// The event loop of the real transports. Each *turn*, which is one call of `Reactor::poll`, polls
// the active lanes. Every so many turns, it also calls epoll and runs the timers.
#pragma once

#include <sys/epoll.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>

#include "base/config.hpp"
#include "base/counters.hpp"
#include "base/descriptor.hpp"
#include "base/list.hpp"
#include "base/timers.hpp"
#include "util/non_movable.hpp"

namespace keel::detail {

class Reactor;

/// Interest in one descriptor, level-triggered. Stop or destroy it before closing the descriptor.
/// Either is safe at any time, also from its own call.
class Watch : NonMovable {
 public:
  Watch() = default;
  ~Watch() { stop(); }

  /// Makes `Reactor::poll` call `(owner.*Method)(events)` with epoll's event bits. It never throws.
  template <auto Method, class Owner>
  [[nodiscard]] std::optional<Error> start(Reactor& reactor, int descriptor, std::uint32_t events,
                                           Owner& owner) {
    stop();
    owner_ = &owner;
    call_ = [](void* self, std::uint32_t ready) { (static_cast<Owner*>(self)->*Method)(ready); };
    return add(reactor, descriptor, events);
  }
  /// Costs nothing if `events` is what it was.
  void change(std::uint32_t events);
  void stop() noexcept;
  [[nodiscard]] bool active() const noexcept { return reactor_ != nullptr; }

 private:
  friend class Reactor;
  std::optional<Error> add(Reactor& reactor, int descriptor, std::uint32_t events);

  Reactor* reactor_ = nullptr;
  int descriptor_ = -1;
  std::uint32_t events_ = 0;
  void* owner_ = nullptr;
  void (*call_)(void*, std::uint32_t) = nullptr;
};

/// An object that is polled on every turn, from `Reactor::activate` to `Reactor::deactivate`.
/// Deactivate it before destroying it.
class Pollable : public ListHook<Pollable> {
 public:
  /// Does bounded work, and returns zero if there was none.
  virtual std::size_t poll() = 0;
  /// Sends what it has gathered. It calls no sink, and stays active.
  virtual void flush() {}
  /// The worker is about to sleep. False if there is work; otherwise a watched descriptor must
  /// become ready when there is. It calls no sink.
  [[nodiscard]] virtual bool arm() = 0;

  [[nodiscard]] bool is_active() const noexcept { return is_linked(); }

 protected:
  ~Pollable() = default;
};

class Reactor : NonMovable {
 public:
  static Result<std::unique_ptr<Reactor>> create(const Config& config);

  [[nodiscard]] const Config& config() const noexcept { return config_; }
  [[nodiscard]] Counters& counters() noexcept { return counters_; }
  [[nodiscard]] TimerQueue& timers() noexcept { return timers_; }
  [[nodiscard]] static TimePoint now() noexcept { return std::chrono::steady_clock::now(); }

  /// A number that changes every few milliseconds, and costs a few nanoseconds to read.
  [[nodiscard]] static std::int64_t coarse_tick() noexcept;

  /// Both are safe at any time, and do nothing if it is so already.
  void activate(Pollable& pollable) noexcept;
  void deactivate(Pollable& pollable) noexcept;
  [[nodiscard]] std::size_t active_count() const noexcept { return active_count_; }

  /// Brings the next call of epoll forward by `turns`. A pollable that makes a system call reports
  /// it here, since such a poll lasts as long as dozens of others.
  void spend(std::uint32_t turns) noexcept { turns_ += turns; }

  /// Called by a watch or a timer whose event must not count as progress, and so ends no `wait`.
  void overlook_event() noexcept { ++overlooked_; }

  // These six implement the calls of the same names in `Platform`.
  std::size_t poll();
  void flush();
  [[nodiscard]] bool arm();
  void sleep(TimePoint until) const;
  void notify() const;
  [[nodiscard]] int descriptor() const noexcept { return epoll_.get(); }

 private:
  friend class Watch;

  explicit Reactor(const Config& config) : config_(config) {}
  [[nodiscard]] bool kernel_is_due() noexcept;
  [[gnu::noinline]] std::size_t poll_kernel();
  void on_notified(std::uint32_t events);
  void on_alarm(std::uint32_t events);
  void set_alarm(TimePoint when);

  List<Pollable> active_;
  List<Pollable>::iterator next_active_ = active_.end();  // while `poll` or `arm` walks the list
  std::size_t active_count_ = 0;
  std::uint32_t turns_ = 0;
  std::int64_t coarse_time_ns_ = 0;

  const Config& config_;
  Counters counters_;
  TimerQueue timers_;
  Descriptor epoll_;
  Descriptor notifier_;
  Descriptor alarm_;
  TimePoint alarm_time_ = TimePoint::max();
  std::array<epoll_event, 64> ready_{};
  std::size_t overlooked_ = 0;
  std::size_t ready_count_ = 0;  // of the events that are being dispatched
  Watch notifier_watch_;
  Watch alarm_watch_;
};

}  // namespace keel::detail
