// Things that have arrived, and the operations that wait for them. Not public.
#pragma once

#include <cstddef>
#include <cstdint>
#include <list>
#include <memory>
#include <set>
#include <utility>

#include "keel/asio/loop.hpp"

namespace keel::detail {

template <class Value>
class AsyncInbox {
 public:
  struct Entry {
    Value value;
    std::size_t bytes = 0;
  };

  void limit(std::size_t backlog, std::size_t backlog_bytes = SIZE_MAX) {
    backlog_ = backlog;
    backlog_bytes_ = backlog_bytes;
  }

  [[nodiscard]] bool is_full() {
    forget_cancelled();
    return takers_.empty() && (values_.size() >= backlog_ || bytes_ >= backlog_bytes_);
  }

  void give(AsyncLoop& loop, Value value, std::size_t bytes = 0) {
    forget_cancelled();
    if (takers_.empty()) {
      values_.push_back({std::move(value), bytes});
      bytes_ += bytes;
      return;
    }
    const auto taker = takers_.front().lock();
    takers_.pop_front();
    taker->value = std::move(value);
    loop.finish(*taker, Status::ok);
  }

  /// Pauses the sender's active messages until half of the queue has been taken.
  void hold_back(AsyncLoop& loop, Endpoint sender) {
    if (held_back_.insert(sender).second) loop.pause_active(sender);
  }

  void take(AsyncLoop& loop, const std::shared_ptr<AsyncOperationOf<Value>>& taker) {
    if (is_closed_) return loop.finish(*taker, Status::closed);
    forget_cancelled();
    if (values_.empty()) return takers_.push_back(taker);
    taker->value = std::move(values_.front().value);
    bytes_ -= values_.front().bytes;
    values_.pop_front();
    if (values_.size() <= backlog_ / 2 && bytes_ <= backlog_bytes_ / 2) resume_senders(loop);
    loop.finish(*taker, Status::ok);
  }

  /// Ends the operations that wait, and returns what nobody has taken.
  std::list<Entry> close(AsyncLoop& loop) {
    is_closed_ = true;
    resume_senders(loop);
    for (; forget_cancelled(), !takers_.empty(); takers_.pop_front()) {
      loop.finish(*takers_.front().lock(), Status::closed);
    }
    return std::exchange(values_, {});
  }

 private:
  void resume_senders(AsyncLoop& loop) {
    for (const Endpoint sender : held_back_) loop.resume_active(sender);
    held_back_.clear();
  }

  void forget_cancelled() {
    const auto has_ended = [](const auto& weak) {
      const auto taker = weak.lock();
      return !taker || taker->status != Status::pending;
    };
    while (!takers_.empty() && has_ended(takers_.front())) takers_.pop_front();
    while (!takers_.empty() && has_ended(takers_.back())) takers_.pop_back();
  }

  std::size_t backlog_ = 0;
  std::size_t backlog_bytes_ = 0;
  std::size_t bytes_ = 0;
  std::list<Entry> values_;
  std::list<std::weak_ptr<AsyncOperationOf<Value>>> takers_;
  std::set<Endpoint> held_back_;
  bool is_closed_ = false;
};

}  // namespace keel::detail
