// The handlers of active messages, by ID.
#pragma once

#include <array>
#include <memory>
#include <unordered_map>
#include <utility>

#include "keel/operations.hpp"

namespace keel::detail {

class HandlerTable {
 public:
  [[nodiscard]] const ActiveHandler* find(HandlerId id) const {
    if (id < low_.size()) return low_[id].get();
    const auto found = high_.find(id);
    return found == high_.end() ? nullptr : found->second.get();
  }

  /// Returns the handler that was there. It may be running, so the caller chooses when it goes.
  [[nodiscard]] std::unique_ptr<ActiveHandler> replace(HandlerId id, ActiveHandler handler) {
    auto fresh = handler ? std::make_unique<ActiveHandler>(std::move(handler)) : nullptr;
    if (id < low_.size()) return std::exchange(low_[id], std::move(fresh));
    auto previous = std::move(high_[id]);
    if (fresh) {
      high_[id] = std::move(fresh);
    } else {
      high_.erase(id);
    }
    return previous;
  }

 private:
  std::array<std::unique_ptr<ActiveHandler>, 256> low_;
  std::unordered_map<HandlerId, std::unique_ptr<ActiveHandler>> high_;
};

}  // namespace keel::detail
