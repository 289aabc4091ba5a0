// Limits the incoming connections that are still in their handshake, in number and in time.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>

#include "base/list.hpp"
#include "base/timers.hpp"
#include "util/non_movable.hpp"

namespace keel::detail {

/// How safe a pending connection is from being evicted to make room.
enum class EvictionClass : std::uint8_t {
  unproven,  // it has not shown the secret
  proven,    // its HELLO has shown the secret
  reserved,  // proven, and evicted only if there is nobody else
  parked,    // it waits for another endpoint, or joins one; it is neither counted nor evicted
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

  /// The member to evict so that a new one fits under `limit`; null if there is room.
  ///
  /// If the oldest were always evicted, many slow clients would evict each other for ever. So the
  /// oldest proven ones get a reserved quarter of the places, and finish however slow they are.
  /// In the other places the oldest is evicted, so that stalled clients cannot keep a fast one out.
  /// Half of all places are left to the unproven, since every client is unproven until its HELLO
  /// has been read.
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

/// How long a client may take to show the secret. One that runs out of time may be a client whose
/// program computes between its dial and its HELLO. It will dial again, so the limit grows for
/// later connections. The growth has no cap, since a client that is slower than a cap would never
/// get in. Each step takes as long as the limit before it, and `PendingPool` bounds how many wait.
class HandshakeTimeLimit {
 public:
  explicit HandshakeTimeLimit(Duration least) noexcept : least_(least) {}

  [[nodiscard]] Duration at(TimePoint now) const noexcept {
    return now < raised_until_ ? raised_ : least_;
  }
  void note_expiry(Duration limit, TimePoint now) noexcept {
    raised_ = std::max(at(now), growth * std::min(limit, Duration::max() / (2 * growth)));
    raised_until_ = after(now, raised_ + raised_for);
  }

 private:
  static constexpr int growth = 8;
  static constexpr std::chrono::hours raised_for{1};

  Duration least_;
  Duration raised_{};
  TimePoint raised_until_ = TimePoint::min();
};

}  // namespace keel::detail
