// The messages that an endpoint has sent before its handshake has ended, so that a first send to a
// peer on this host needs no progress of that peer's.
//
// They follow the REQUEST on its lane. The endpoint may yet open on another lane, as when two
// connects cross. So each is kept until then, and what the peer has not claimed is sent again.
#pragma once

#include <vector>

#include "proto/wire/packets.hpp"
#include "transports/lane.hpp"

namespace keel::detail {

class EarlyData : NonMovable {
 public:
  explicit EarlyData(Lane& lane) noexcept : lane_(&lane) {}

  /// The lane that carries it; null after `revoke`.
  [[nodiscard]] Lane* lane() const noexcept { return lane_; }
  /// Whether there are messages that no lane has.
  [[nodiscard]] bool has_unsent() const noexcept {
    return lane_ == nullptr && next_ < frames_.size();
  }

  /// If this gives false or throws, nothing has happened.
  [[nodiscard]] bool try_send(const MessageHead& head, ConstBytes header, ConstBytes payload) {
    const std::size_t frame_bytes = sizeof(Early) + sizeof head + header.size() + payload.size();
    const std::size_t most_payload_bytes =
        std::min(Early::most_payload_bytes, lane_->capabilities().eager_limit_bytes);
    if (payload.size() > most_payload_bytes || cost_ + eager_cost(frame_bytes) > Early::most_bytes)
      return false;
    const Early prefix{.index = static_cast<std::uint32_t>(frames_.size())};
    Bytes frame;
    frame.reserve(frame_bytes);
    for (const ConstBytes part : {bytes_of(prefix), bytes_of(head), header, payload})
      append(frame, part);
    frames_.reserve(frames_.size() + 1);
    const ConstBytes message = ConstBytes(frame).subspan(sizeof prefix);
    if (!lane_->try_send(bytes_of(prefix), {&message, 1}, frame_bytes)) return false;
    frames_.push_back(std::move(frame));
    cost_ += eager_cost(frame_bytes);
    return true;
  }

  /// Takes back the messages that the peer has not claimed.
  void revoke() noexcept { next_ = std::exchange(lane_, nullptr)->revoke_early(); }
  /// From `revoke` until the first `try_resend`: whether the peer has claimed any.
  [[nodiscard]] bool was_claimed() const noexcept { return next_ > 0; }

  /// Passes each of those to `try_send`, as a head and a rest. False once that has refused one.
  template <class TrySend>
  [[nodiscard]] bool try_resend(TrySend try_send) {
    constexpr Early prefix{.is_resent = 1};
    for (; next_ < frames_.size(); ++next_) {
      if (!try_send(bytes_of(prefix), ConstBytes(frames_[next_]).subspan(sizeof prefix)))
        return false;
    }
    return true;
  }

 private:
  Lane* lane_;
  std::vector<Bytes> frames_;
  std::size_t next_ = 0;  // to resend
  std::size_t cost_ = 0;
};

}  // namespace keel::detail
