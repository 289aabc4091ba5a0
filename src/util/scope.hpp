// Runs a function when a scope ends, by a return or by an exception.
#pragma once

#include <utility>

#include "util/non_movable.hpp"

namespace keel::inline util {

template <class Call>
class ScopeExit : NonMovable {
 public:
  explicit ScopeExit(Call call) : call_(std::move(call)) {}
  ~ScopeExit() { call_(); }

 private:
  Call call_;
};

}  // namespace keel::inline util
