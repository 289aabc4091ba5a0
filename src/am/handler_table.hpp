// The handlers of active messages, by ID.
#pragma once

#include <array>
#include <memory>
#include <unordered_map>
#include <utility>

#include "base/retired.hpp"
#include "keel/operations.hpp"

namespace keel::detail {

class HandlerTable {
 public:
  using Stored = RetirableValue<ActiveHandler>;

  /// `id` comes from a peer, and so may be wider than any `HandlerId`.
  [[nodiscard]] const Stored* find(std::uint64_t id) const {
    if (id < low_.size()) return low_[id].get();
    const auto found = high_.find(id);
    return found == high_.end() ? nullptr : found->second.get();
  }

  /// Returns the handler that was there. It may be running, so the caller chooses when it goes.
  [[nodiscard]] std::unique_ptr<Stored> replace(HandlerId id, ActiveHandler handler) {
    auto fresh = handler ? std::make_unique<Stored>(std::move(handler)) : nullptr;
    if (id < low_.size()) return std::exchange(low_[id], std::move(fresh));
    if (fresh) return std::exchange(high_[id], std::move(fresh));
    auto removed = high_.extract(id);
    return removed ? std::move(removed.mapped()) : nullptr;
  }

 private:
  std::array<std::unique_ptr<Stored>, 256> low_;
  std::unordered_map<std::uint64_t, std::unique_ptr<Stored>> high_;
};

}  // namespace keel::detail
