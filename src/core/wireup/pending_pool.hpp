// The incoming connections that are still in their handshake: how many may stay.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>

#include "base/list.hpp"
#include "base/non_movable.hpp"

namespace keel::detail {

/// How safe a pending connection is from being evicted to make room.
enum class EvictionClass : std::uint8_t {
  unproven,  // it may be anybody
  proven,    // its HELLO has shown the secret
  reserved,  // proven, and evicted only if there is nobody else
  parked,    // its request waits for another endpoint; it is neither counted nor evicted
};

/// Owns its members, each of which has a `ListHook<Member>` and a field `eviction_class`.
template <class Member>
class PendingPool : NonMovable {
 public:
  PendingPool() = default;
  ~PendingPool() {
    for (List<Member>& list : lists_) list.clear_and_dispose(std::default_delete<Member>());
  }

  Member& add(std::unique_ptr<Member> member) noexcept {
    link(*member, EvictionClass::unproven);
    return *member.release();
  }
  [[nodiscard]] std::unique_ptr<Member> take(Member& member) noexcept {
    unlink(member);
    return std::unique_ptr<Member>(&member);
  }
  void move(Member& member, EvictionClass eviction_class) noexcept {
    if (member.eviction_class == eviction_class) return;
    unlink(member);
    link(member, eviction_class);
  }

  [[nodiscard]] std::size_t size() const noexcept {
    return counted() + count(EvictionClass::parked);
  }
  [[nodiscard]] std::size_t counted() const noexcept {
    return count(EvictionClass::unproven) + count(EvictionClass::proven) +
           count(EvictionClass::reserved);
  }
  /// Null if the pool is empty.
  [[nodiscard]] Member* any() noexcept {
    for (List<Member>& list : lists_) {
      if (!list.empty()) return &list.front();
    }
    return nullptr;
  }

  /// Who must go so that a newcomer fits under `limit`; null if there is room.
  ///
  /// If the oldest always went, a crowd of slow clients would evict each other for ever. So the
  /// oldest proven ones get a reserved quarter of the places, and finish however slow they are.
  /// The other places turn over, so that stalled clients keep no prompt one out. Half of all places
  /// are left to the unproven, since a client is one until its HELLO has been read.
  [[nodiscard]] Member* choose_victim(std::size_t limit) noexcept {
    if (counted() < std::max<std::size_t>(limit, 1)) return nullptr;
    while (count(EvictionClass::proven) > 0 && 4 * count(EvictionClass::reserved) < limit) {
      move(list(EvictionClass::proven).front(), EvictionClass::reserved);
    }
    if (count(EvictionClass::proven) > 0 && 2 * count(EvictionClass::unproven) < limit) {
      return &list(EvictionClass::proven).front();
    }
    if (count(EvictionClass::unproven) > 0) return &list(EvictionClass::unproven).front();
    return &list(EvictionClass::reserved).back();
  }

 private:
  static constexpr std::size_t class_count = static_cast<std::size_t>(EvictionClass::parked) + 1;

  List<Member>& list(EvictionClass eviction_class) noexcept {
    return lists_[static_cast<std::size_t>(eviction_class)];
  }
  [[nodiscard]] std::size_t count(EvictionClass eviction_class) const noexcept {
    return counts_[static_cast<std::size_t>(eviction_class)];
  }
  void link(Member& member, EvictionClass eviction_class) noexcept {
    member.eviction_class = eviction_class;
    list(eviction_class).push_back(member);
    ++counts_[static_cast<std::size_t>(eviction_class)];
  }
  void unlink(Member& member) noexcept {
    unlist<Member>(member);
    --counts_[static_cast<std::size_t>(member.eviction_class)];
  }

  std::array<List<Member>, class_count> lists_;  // each with the oldest first
  std::array<std::size_t, class_count> counts_{};
};

}  // namespace keel::detail
