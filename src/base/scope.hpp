// Runs something on the way out of a scope, whichever way that is.
#pragma once

#include <utility>

#include "base/non_movable.hpp"

namespace keel::detail {

template <class Call>
class ScopeExit : NonMovable {
 public:
  explicit ScopeExit(Call call) : call_(std::move(call)) {}
  ~ScopeExit() { call_(); }

 private:
  Call call_;
};

}  // namespace keel::detail
