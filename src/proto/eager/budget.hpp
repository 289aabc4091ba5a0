// Flow control for eager messages. Each peer gets a share of the worker's pool, and may have no
// more than that in flight or waiting here; so the pool bounds the memory of unexpected payloads.
//
// Busy peers' shares grow, but never into the last quarter of the pool, which is for newcomers.
// When the pool is short, idle peers are asked to return their credit. A peer that computes does
// not answer, so every peer has a small floor that it gets even from an empty pool.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>

namespace keel::detail {

/// One peer's share: what it may still spend, what waits here, and what is free but not yet granted
/// again.
class Account {
 public:
  /// False if the peer has overspent.
  [[nodiscard]] bool spend(std::uint64_t bytes) noexcept {
    if (bytes > unspent_) return false;
    unspent_ -= bytes;
    return true;
  }

  /// Like `spend`, for a message that is taken at once.
  [[nodiscard]] bool spend_and_free(std::uint64_t bytes) noexcept {
    if (!spend(bytes)) return false;
    freed_ += bytes;
    return true;
  }

  [[nodiscard]] std::uint64_t share() const noexcept { return share_; }
  /// Whether enough is free to be worth a packet.
  [[nodiscard]] bool grant_is_due() const noexcept { return 4 * freed_ > share_; }
  /// The credit to send.
  [[nodiscard]] std::uint64_t grant() noexcept {
    is_watched_ = false;
    unspent_ += freed_;
    return std::exchange(freed_, 0);
  }

  /// Starts a period after which `has_been_idle` can be asked.
  void watch() noexcept {
    is_watched_ = true;
    unspent_when_watched_ = unspent_;
  }
  [[nodiscard]] bool has_been_idle() const noexcept {
    return is_watched_ && unspent_ == unspent_when_watched_;
  }

 private:
  friend class BudgetPool;
  [[nodiscard]] std::uint64_t waiting() const noexcept { return share_ - unspent_ - freed_; }

  std::uint64_t share_ = 0;
  std::uint64_t unspent_ = 0;
  std::uint64_t freed_ = 0;
  std::uint64_t unspent_when_watched_ = 0;
  bool is_watched_ = false;  // and nothing has been granted since
  bool is_recalled_ = false;
  bool open_ = false;
};

class BudgetPool {
 public:
  /// With `share_bytes`, a share starts at that size if the pool allows, and never exceeds it.
  explicit BudgetPool(std::uint64_t size_bytes,
                      std::optional<std::uint64_t> share_bytes = {}) noexcept
      : size_(size_bytes),
        largest_first_share_(share_bytes.value_or(std::uint64_t{1} << 20)),
        largest_share_(share_bytes.value_or(std::uint64_t{16} << 20)) {}

  [[nodiscard]] std::uint64_t unshared_bytes() const noexcept {
    return size_ - std::min(size_, shared_);
  }
  /// Whether idle peers should return their credit.
  [[nodiscard]] bool is_short() const noexcept { return shared_ > size_ / 2; }

  void open(Account& account) noexcept {
    account.open_ = true;
    account.share_ = account.unspent_ = first_share();
    shared_ += account.share_;
    ++accounts_;
  }

  /// The peer lacked `wanted_bytes`. Its share grows, unless its messages are piling up here.
  void enlarge(Account& account, std::uint64_t wanted_bytes) noexcept {
    if (2 * account.waiting() > account.share_) return;
    const std::uint64_t spare = unshared_bytes() - std::min(unshared_bytes(), size_ / 4);
    const std::uint64_t more = std::min({std::max(account.share_, wanted_bytes),
                                         largest_share_ - account.share_, spare / growth_divisor});
    shared_ += more;
    account.share_ += more;
    account.freed_ += more;
  }

  /// What an idle peer may keep of its credit; nothing if it is not worth asking, or has been
  /// asked.
  [[nodiscard]] std::optional<std::uint64_t> recall(Account& account) const noexcept {
    const std::uint64_t kept = first_share();
    if (account.is_recalled_ || account.unspent_ + account.freed_ <= 2 * kept) return std::nullopt;
    account.is_recalled_ = true;
    return kept;
  }

  /// The peer has answered a recall. False if there was none, or if it has not got that much.
  [[nodiscard]] bool return_credit(Account& account, std::uint64_t bytes) noexcept {
    if (!std::exchange(account.is_recalled_, false) || bytes > account.unspent_) return false;
    account.unspent_ -= bytes;
    account.freed_ += bytes;
    const std::uint64_t excess = account.share_ - std::min(account.share_, first_share());
    const std::uint64_t taken = std::min(account.freed_, excess);
    account.freed_ -= taken;
    account.share_ -= taken;
    shared_ -= taken;
    return true;
  }

  /// A message that had cost `bytes` has been taken.
  void release(Account& account, std::uint64_t bytes) noexcept {
    if (account.open_) {
      account.freed_ += bytes;
    } else {
      shared_ -= bytes;
    }
  }

  /// What still waits comes back with each `release`.
  void close(Account& account) noexcept {
    if (!account.open_) return;
    shared_ -= account.unspent_ + account.freed_;
    --accounts_;
    account = {};
  }

 private:
  static constexpr std::uint64_t expected_peers = 256;  // beyond those that it has
  static constexpr std::uint64_t growth_divisor = 12;   // no one step takes most of what is spare
  static constexpr std::uint64_t largest_floor = 4096;

  // It shrinks as peers multiply, down to the floor.
  [[nodiscard]] std::uint64_t first_share() const noexcept {
    return std::clamp(unshared_bytes() / (expected_peers + accounts_),
                      std::min({largest_floor, size_ / 64, largest_first_share_}),
                      largest_first_share_);
  }

  std::uint64_t size_;
  std::uint64_t largest_first_share_;
  std::uint64_t largest_share_;
  std::uint64_t shared_ = 0;  // only floors can take it past `size_`
  std::size_t accounts_ = 0;
};

}  // namespace keel::detail
