// The reactor, on epoll: its one descriptor is what foreign event loops wait on.
#include "transports/reactor.hpp"

#include <poll.h>
#include <sys/eventfd.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include <algorithm>
#include <ctime>
#include <utility>

#include "base/error.hpp"
#include "base/timespec.hpp"

namespace keel::detail {
namespace {

// A call of epoll costs as much as some fifty empty turns.
constexpr std::uint32_t turns_between_epolls = 4096;
constexpr std::uint32_t turns_per_event = 2;
constexpr std::int64_t ns_per_second = 1'000'000'000;

void drain(const Descriptor& counter) {
  eventfd_t count = 0;
  eventfd_read(counter.get(), &count);
}

}  // namespace

std::optional<Error> Watch::add(Reactor& reactor, int descriptor, std::uint32_t events) {
  epoll_event event{events, {.ptr = this}};
  if (epoll_ctl(reactor.epoll_.get(), EPOLL_CTL_ADD, descriptor, &event) != 0) {
    if (errno != ENOSPC) return system_error("cannot watch a descriptor", errno);
    return make_error(Status::limit_reached,
                      "cannot watch a descriptor: raise fs.epoll.max_user_watches");
  }
  reactor_ = &reactor;
  descriptor_ = descriptor;
  events_ = events;
  return std::nullopt;
}

void Watch::change(std::uint32_t events) {
  if (!active() || std::exchange(events_, events) == events) return;
  epoll_event event{events, {.ptr = this}};
  epoll_ctl(reactor_->epoll_.get(), EPOLL_CTL_MOD, descriptor_, &event);
}

void Watch::stop() noexcept {
  Reactor* reactor = std::exchange(reactor_, nullptr);
  if (reactor == nullptr) return;
  epoll_ctl(reactor->epoll_.get(), EPOLL_CTL_DEL, descriptor_, nullptr);
  for (epoll_event& event : std::span(reactor->ready_).first(reactor->ready_count_)) {
    if (event.data.ptr == this) event.data.ptr = nullptr;
  }
}

Result<std::unique_ptr<Reactor>> Reactor::create(const Config& config) {
  std::unique_ptr<Reactor> reactor(new Reactor(config));
  Reactor& self = *reactor;
  self.epoll_ = Descriptor::open([] { return epoll_create1(EPOLL_CLOEXEC); });
  if (!self.epoll_) return system_error("cannot make the worker's epoll descriptor", errno);
  self.notifier_ = Descriptor::open([] { return eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK); });
  if (!self.notifier_) return system_error("cannot make the worker's event descriptor", errno);
  self.alarm_ =
      Descriptor::open([] { return timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK); });
  if (!self.alarm_) return system_error("cannot make the worker's timer descriptor", errno);

  auto error =
      self.notifier_watch_.start<&Reactor::on_notified>(self, self.notifier_.get(), EPOLLIN, self);
  if (!error)
    error = self.alarm_watch_.start<&Reactor::on_alarm>(self, self.alarm_.get(), EPOLLIN, self);
  if (error) return *error;
  return reactor;
}

void Reactor::activate(Pollable& pollable) noexcept {
  if (pollable.is_active()) return;
  active_.push_back(pollable);
  ++active_count_;
}

void Reactor::deactivate(Pollable& pollable) noexcept {
  if (!pollable.is_active()) return;
  if (next_active_ == active_.iterator_to(pollable)) ++next_active_;
  pollable.unlink();
  --active_count_;
}

std::size_t Reactor::poll() {
  const bool is_due = kernel_is_due();  // first, so that it delays no message that arrives
  std::size_t events = 0;
  next_active_ = active_.begin();
  while (next_active_ != active_.end()) events += (next_active_++)->poll();
  turns_ += static_cast<std::uint32_t>(1 + active_count_ + turns_per_event * events);
  if (turns_ >= turns_between_epolls || active_count_ == 0 || is_due) [[unlikely]] {
    events += poll_kernel();
  }
  return events;
}

void Reactor::flush() {
  for (Pollable& each : active_) each.flush();
}

std::int64_t Reactor::coarse_tick() noexcept {
  timespec time{};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &time);
  return time.tv_sec * ns_per_second + time.tv_nsec;
}

// Counting turns alone would starve a program that calls `progress` once a second.
bool Reactor::kernel_is_due() noexcept {
  const std::int64_t tick = coarse_tick();
  return std::exchange(coarse_time_ns_, tick) != tick;
}

std::size_t Reactor::poll_kernel() {
  timers_.note_time(TimePoint(Duration(coarse_tick())));
  const int count = epoll_wait(epoll_.get(), ready_.data(), static_cast<int>(ready_.size()), 0);
  ready_count_ = static_cast<std::size_t>(std::max(count, 0));
  turns_ = ready_count_ == ready_.size() ? turns_between_epolls : 0;
  overlooked_ = 0;
  std::size_t events = 0;
  for (const epoll_event& event : std::span(ready_).first(ready_count_)) {
    auto* watch = static_cast<Watch*>(event.data.ptr);
    if (watch == nullptr) continue;
    if (watch != &notifier_watch_ && watch != &alarm_watch_) ++events;
    watch->call_(watch->owner_, event.events);
  }
  ready_count_ = 0;
  if (!timers_.empty()) events += timers_.expire(now());
  return events - overlooked_;
}

bool Reactor::arm() {
  turns_ = turns_between_epolls;  // whatever ends the sleep is known only to the kernel
  next_active_ = active_.begin();
  while (next_active_ != active_.end()) {
    if (!(next_active_++)->arm()) return false;
  }
  if (!timers_.empty() && timers_.next() <= now()) return false;
  set_alarm(timers_.next());
  return true;
}

void Reactor::set_alarm(TimePoint when) {
  if (std::exchange(alarm_time_, when) == when) return;
  itimerspec setting{};
  if (when != TimePoint::max()) setting.it_value = to_timespec(when.time_since_epoch());
  timerfd_settime(alarm_.get(), TFD_TIMER_ABSTIME, &setting, nullptr);
}

void Reactor::sleep(TimePoint until) const {
  pollfd readable{epoll_.get(), POLLIN, 0};
  const timespec timeout = to_timespec(std::max(until - now(), Duration::zero()));
  ppoll(&readable, 1, until == TimePoint::max() ? nullptr : &timeout, nullptr);
}

void Reactor::notify() const { eventfd_write(notifier_.get(), 1); }

void Reactor::on_notified(std::uint32_t /*events*/) { drain(notifier_); }

void Reactor::on_alarm(std::uint32_t /*events*/) {
  drain(alarm_);
  alarm_time_ = TimePoint::max();
}

}  // namespace keel::detail
