// Things that have arrived, and the operations that wait for them. Not public.
#pragma once

#include <cstddef>
#include <list>
#include <memory>
#include <utility>

#include "keel/asio/loop.hpp"

namespace keel::detail {

template <class Value>
class AsyncInbox {
 public:
  explicit AsyncInbox(std::size_t backlog) : backlog_(backlog) {}

  [[nodiscard]] bool is_full() {
    forget_cancelled();
    return takers_.empty() && values_.size() >= backlog_;
  }

  void give(AsyncLoop& loop, Value value) {
    forget_cancelled();
    if (takers_.empty()) return values_.push_back(std::move(value));
    const auto taker = takers_.front().lock();
    takers_.pop_front();
    taker->value = std::move(value);
    loop.finish(*taker, Status::ok);
  }

  void take(AsyncLoop& loop, const std::shared_ptr<AsyncOperationOf<Value>>& taker) {
    if (is_closed_) return loop.finish(*taker, Status::closed);
    forget_cancelled();
    if (values_.empty()) return takers_.push_back(taker);
    taker->value = std::move(values_.front());
    values_.pop_front();
    loop.finish(*taker, Status::ok);
  }

  /// Ends the operations that wait, and returns what nobody has taken.
  std::list<Value> close(AsyncLoop& loop) {
    is_closed_ = true;
    for (; forget_cancelled(), !takers_.empty(); takers_.pop_front()) {
      loop.finish(*takers_.front().lock(), Status::closed);
    }
    return std::exchange(values_, {});
  }

 private:
  void forget_cancelled() {
    const auto has_ended = [](const auto& weak) {
      const auto taker = weak.lock();
      return !taker || taker->status != Status::pending;
    };
    while (!takers_.empty() && has_ended(takers_.front())) takers_.pop_front();
    while (!takers_.empty() && has_ended(takers_.back())) takers_.pop_back();
  }

  std::size_t backlog_;
  std::list<Value> values_;
  std::list<std::weak_ptr<AsyncOperationOf<Value>>> takers_;
  bool is_closed_ = false;
};

}  // namespace keel::detail
