// Flow control for eager messages. Each peer gets a share of the worker's pool, and may have no
// more than that in flight or waiting here; so the pool bounds the memory of unexpected payloads.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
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
    unspent_ += freed_;
    return std::exchange(freed_, 0);
  }

 private:
  friend class BudgetPool;
  [[nodiscard]] std::uint64_t waiting() const noexcept { return share_ - unspent_ - freed_; }

  std::uint64_t share_ = 0;
  std::uint64_t unspent_ = 0;
  std::uint64_t freed_ = 0;
  bool open_ = false;
};

class BudgetPool {
 public:
  explicit BudgetPool(std::uint64_t size_bytes) noexcept : unshared_(size_bytes) {}

  [[nodiscard]] std::uint64_t unshared_bytes() const noexcept { return unshared_; }

  /// Shares shrink as peers multiply, so that the pool never runs dry.
  void open(Account& account) noexcept {
    account.open_ = true;
    account.share_ = account.unspent_ = std::min(first_share, unshared_ / (256 + accounts_++));
    unshared_ -= account.share_;
  }

  /// The peer lacked `wanted_bytes`. Its share grows, unless its messages are piling up here.
  void enlarge(Account& account, std::uint64_t wanted_bytes) noexcept {
    if (2 * account.waiting() > account.share_) return;
    const std::uint64_t more = std::min(
        {std::max(account.share_, wanted_bytes), largest_share - account.share_, unshared_ / 16});
    unshared_ -= more;
    account.share_ += more;
    account.freed_ += more;
  }

  /// A message that had cost `bytes` has been taken.
  void release(Account& account, std::uint64_t bytes) noexcept {
    (account.open_ ? account.freed_ : unshared_) += bytes;
  }

  /// What still waits comes back with each `release`.
  void close(Account& account) noexcept {
    if (!account.open_) return;
    unshared_ += account.unspent_ + account.freed_;
    --accounts_;
    account = {};
  }

 private:
  static constexpr std::uint64_t first_share = std::uint64_t{1} << 20;
  static constexpr std::uint64_t largest_share = std::uint64_t{16} << 20;

  std::uint64_t unshared_;
  std::size_t accounts_ = 0;
};

}  // namespace keel::detail
