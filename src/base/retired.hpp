// Deferred destruction, for objects that may be on the call stack when their owner releases them.
#pragma once

#include <memory>
#include <utility>

#include "util/non_movable.hpp"

namespace keel::detail {

/// An object with its own list link, so that retiring it allocates nothing.
class Retirable : NonMovable {
 public:
  virtual ~Retirable() = default;

 private:
  friend class RetiredList;
  Retirable* next_retired_ = nullptr;
};

/// Makes any value retirable, such as a handler of the caller's.
template <class T>
struct RetirableValue final : Retirable {
  explicit RetirableValue(T initial) : value(std::move(initial)) {}
  T value;
};

class RetiredList : NonMovable {
 public:
  RetiredList() = default;
  ~RetiredList() { destroy_all(); }

  [[nodiscard]] bool empty() const noexcept { return first_ == nullptr; }

  void push(std::unique_ptr<Retirable> object) noexcept {
    if (!object) return;
    *end_ = object.release();
    end_ = &(*end_)->next_retired_;
  }

  /// Destroys the objects in the order of `push`, including any that their destructors push.
  void destroy_all() noexcept {
    while (first_ != nullptr) {
      const std::unique_ptr<Retirable> object(std::exchange(first_, first_->next_retired_));
      if (first_ == nullptr) end_ = &first_;
    }
  }

 private:
  Retirable* first_ = nullptr;
  Retirable** end_ = &first_;
};

}  // namespace keel::detail
