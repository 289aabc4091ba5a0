// Credit-based flow control: the receiver's count of the sends that one peer may post.
#pragma once

#include <cstdint>

namespace keel::detail::ib {

/// Credits return with any send to the peer. If there is none, they return in a *grant*, an empty
/// send that takes no credit. At most one grant is in flight, so it needs one extra SRQ buffer.
class CreditWindow {
 public:
  static constexpr std::uint16_t least_size = 4;
  static constexpr std::uint16_t most_size = 128;

  explicit CreditWindow(std::uint16_t size = 0) noexcept : size_(size), granted_(size) {}

  [[nodiscard]] std::uint16_t size() const noexcept { return size_; }
  void enlarge(std::uint16_t more) noexcept { size_ += more; }

  [[nodiscard]] bool has_received() const noexcept { return received_ > 0; }
  /// False if the peer had no credit for the message.
  [[nodiscard]] bool spend() noexcept { return ++received_ <= granted_; }

  /// The credits to send with a message.
  [[nodiscard]] std::uint16_t take_credits() noexcept {
    const auto credits = static_cast<std::uint16_t>(received_ + size_ - granted_);
    granted_ += credits;
    return credits;
  }

  /// A peer that has spent a credit of the last grant has read that grant.
  [[nodiscard]] bool grant_is_due() const noexcept {
    return received_ > before_last_grant_ && granted_ - received_ <= size_ / 2U;
  }
  /// Call it before the grant's `take_credits`.
  void note_grant() noexcept { before_last_grant_ = granted_; }

 private:
  std::uint16_t size_;
  std::uint64_t granted_;
  std::uint64_t received_ = 0;
  std::uint64_t before_last_grant_ = 0;
};

}  // namespace keel::detail::ib
