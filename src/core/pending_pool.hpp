// The incoming connections that are still in their handshake: how many may stay, and for how long.
#pragma once

#include <algorithm>
#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>

#include "base/list.hpp"
#include "base/pinned.hpp"
#include "base/timers.hpp"

namespace keel::detail {

/// How safe a pending connection is from being evicted to make room.
enum class Standing : std::uint8_t {
  unproven,  // it may be anybody
  proven,    // its HELLO has shown the secret
  reserved,  // proven, and evicted only if there is nobody else
  parked,    // its request waits for another endpoint; it is neither counted nor evicted
};

/// Owns its members, each of which has a `ListHook<Member>` and a field `standing`.
template <class Member>
class PendingPool : Pinned {
 public:
  PendingPool() = default;
  ~PendingPool() {
    for (List<Member>& list : lists_) list.clear_and_dispose(std::default_delete<Member>());
  }

  Member& add(std::unique_ptr<Member> member) noexcept {
    link(*member, Standing::unproven);
    return *member.release();
  }
  [[nodiscard]] std::unique_ptr<Member> take(Member& member) noexcept {
    unlink(member);
    return std::unique_ptr<Member>(&member);
  }
  void move(Member& member, Standing standing) noexcept {
    if (member.standing == standing) return;
    unlink(member);
    link(member, standing);
  }

  [[nodiscard]] std::size_t size() const noexcept { return counted() + count(Standing::parked); }
  [[nodiscard]] std::size_t counted() const noexcept {
    return count(Standing::unproven) + count(Standing::proven) + count(Standing::reserved);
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
    while (count(Standing::proven) > 0 && 4 * count(Standing::reserved) < limit) {
      move(list(Standing::proven).front(), Standing::reserved);
    }
    if (count(Standing::proven) > 0 && 2 * count(Standing::unproven) < limit) {
      return &list(Standing::proven).front();
    }
    if (count(Standing::unproven) > 0) return &list(Standing::unproven).front();
    return &list(Standing::reserved).back();
  }

 private:
  static constexpr std::size_t standings = static_cast<std::size_t>(Standing::parked) + 1;

  List<Member>& list(Standing standing) noexcept {
    return lists_[static_cast<std::size_t>(standing)];
  }
  [[nodiscard]] std::size_t count(Standing standing) const noexcept {
    return counts_[static_cast<std::size_t>(standing)];
  }
  void link(Member& member, Standing standing) noexcept {
    member.standing = standing;
    list(standing).push_back(member);
    ++counts_[static_cast<std::size_t>(standing)];
  }
  void unlink(Member& member) noexcept {
    unlist<Member>(member);
    --counts_[static_cast<std::size_t>(member.standing)];
  }

  std::array<List<Member>, standings> lists_;  // each with the oldest first
  std::array<std::size_t, standings> counts_{};
};

/// How long a connection may stay unproven. One that runs out of time may be a client whose program
/// computes between its dial and its HELLO. It will dial again, so those that come later get
/// longer.
class HandshakeTimeLimit {
 public:
  explicit HandshakeTimeLimit(Duration least) noexcept : least_(least) {}

  [[nodiscard]] Duration at(TimePoint now) const noexcept {
    return now < raised_until_ ? raised_ : least_;
  }
  void note_expiry(Duration limit, TimePoint now) noexcept {
    raised_ = std::max(at(now), growth * std::min(limit, Duration::max() / (2 * growth)));
    raised_until_ = after(now, raised_ + memory);
  }

 private:
  static constexpr int growth = 8;
  static constexpr std::chrono::hours memory{1};

  Duration least_;
  Duration raised_{};
  TimePoint raised_until_ = TimePoint::min();
};

}  // namespace keel::detail
