// The flusher's thread wakes each millisecond while bursts keep coming, and parks when they stop.
#include "transports/tcp/flusher.hpp"

#include <algorithm>
#include <chrono>
#include <tuple>
#include <utility>

#include "base/error.hpp"
#include "base/thread.hpp"

namespace keel::detail::tcp {
namespace {

using namespace std::chrono_literals;

constexpr Duration first_delay = 200us;
constexpr Duration tick_time = 1ms;
constexpr Duration longest_retry_time = 128ms;

}  // namespace

Flusher::~Flusher() {
  if (!thread_.joinable()) return;
  {
    const std::lock_guard lock(mutex_);
    state_ = State::stopping;
  }
  unparked_.notify_one();
  thread_.join();
}

bool Flusher::start() {
  if (state_ == State::unstarted) {
    // After a lack of memory, which may pass, it is tried again.
    std::ignore = try_allocating([&] {
      auto thread = start_thread("keel-tcp-flush", [this] { run(); });
      state_ = thread ? State::ticking : State::unavailable;
      if (thread) thread_ = std::move(thread).value();
    });
  }
  return state_ != State::unavailable && state_ != State::unstarted;
}

void Flusher::add(Flushable& holder) {
  if (!start()) return;
  holders_.push_back(holder);
  additions_.store(additions_.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
  if (held_since_.load(std::memory_order_relaxed) == TimePoint::max()) {
    held_since_.store(std::chrono::steady_clock::now(), std::memory_order_relaxed);
  }
  if (state_ == State::parked) {
    state_ = State::ticking;
    unparked_.notify_one();
  }
}

void Flusher::remove(Flushable& holder) noexcept {
  unlist(holder);
  if (holders_.empty()) held_since_.store(TimePoint::max(), std::memory_order_relaxed);
}

void Flusher::run() {
  std::uint64_t additions_seen = 0;
  Duration delay = first_delay;
  while (true) {
    std::this_thread::sleep_for(std::exchange(delay, tick_time));
    const std::uint64_t additions = additions_.load(std::memory_order_relaxed);
    const bool bursts_go_on = std::exchange(additions_seen, additions) != additions;
    if (bursts_go_on && !is_overdue()) continue;
    std::unique_lock lock(mutex_);
    write_all();
    if (state_ == State::stopping) return;
    if (bursts_go_on) continue;
    if (!park(lock)) return;
    delay = first_delay;
  }
}

bool Flusher::is_overdue() const {
  return held_since_.load(std::memory_order_relaxed) <=
         std::chrono::steady_clock::now() - first_delay;
}

void Flusher::write_all() {
  for (auto next = holders_.begin(); next != holders_.end();) (next++)->write_held();
  held_since_.store(TimePoint::max(), std::memory_order_relaxed);
}

// Waits for the next `add`, and meanwhile retries full sockets ever less often. False to stop.
bool Flusher::park(std::unique_lock<std::mutex>& lock) {
  state_ = State::parked;
  const auto is_unparked = [&] { return state_ != State::parked; };
  Duration delay = tick_time;
  while (!holders_.empty() && !unparked_.wait_for(lock, delay, is_unparked)) {
    write_all();
    delay = std::min(2 * delay, longest_retry_time);
  }
  unparked_.wait(lock, is_unparked);
  return state_ != State::stopping;
}

}  // namespace keel::detail::tcp
