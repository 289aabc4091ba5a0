// A reliable-connected queue pair, and the count of what has been posted on it.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "transports/ib/interface.hpp"
#include "transports/ib/qp_address.hpp"

namespace keel::detail::ib {

inline constexpr std::uint32_t most_inline_bytes = 128;

/// How many reads and atomics a queue pair of this device serves at once.
[[nodiscard]] std::uint8_t reads_served(const Adapter& adapter);

class QueuePair : NonMovable {
 public:
  struct Shape {
    ibv_cq* completions = nullptr;
    ibv_srq* receives = nullptr;
    std::uint32_t depth = 1;  // it is cut to the device's limit, like the next
    std::uint32_t pieces = 1;
    unsigned remote_access = 0;
  };

  explicit QueuePair(Interface& iface) : iface_(iface) {}
  ~QueuePair() { destroy(); }

  /// Replaces the one that there may be.
  [[nodiscard]] std::optional<Error> create(const Shape& shape, Handler& handler) noexcept;
  /// On RoCE it blocks unless the peer's address has just been resolved. It changes only the QP
  /// itself, so another thread may call it.
  [[nodiscard]] std::optional<Error> connect(const Path& path, const QueueName& peer) noexcept;
  /// From here on it neither sends nor answers.
  void force_error() noexcept;
  /// The fence: the device touches no memory for it, and its handler gets no more calls.
  void destroy() noexcept;

  [[nodiscard]] const QueueName& name() const noexcept { return name_; }
  [[nodiscard]] std::uint32_t inline_bytes() const noexcept { return inline_bytes_; }
  [[nodiscard]] std::uint32_t most_pieces() const noexcept { return most_pieces_; }
  [[nodiscard]] std::size_t room() const noexcept { return depth_ - (posted_ - retired_); }

  /// Gives the next request its ID. It asks for a completion if it must, and else now and then.
  void number(ibv_send_wr& request, bool needs_completion) noexcept {
    request.wr_id = ++posted_ << 1;  // even, unlike a receive's
    if (needs_completion || posted_ - signalled_ == signal_interval || room() == 0) {
      request.send_flags |= IBV_SEND_SIGNALED;
      signalled_ = posted_;
    }
  }
  /// Posts numbered requests in one call.
  [[nodiscard]] std::optional<Error> post(std::span<ibv_send_wr> requests);
  /// How many requests a completion ends: its own, and those before it that asked for none.
  std::size_t retire(const ibv_wc& completion) noexcept {
    silent_ticks_ = 0;
    const std::uint64_t before = std::exchange(retired_, completion.wr_id >> 1);
    return retired_ - before;
  }

  [[nodiscard]] std::uint64_t posted() const noexcept { return posted_; }
  [[nodiscard]] std::uint64_t retired() const noexcept { return retired_; }
  [[nodiscard]] bool awaits_completion() const noexcept { return signalled_ > retired_; }
  /// Waits briefly for the last request, which has asked for a completion.
  void await_last(const std::function<bool()>& is_worth_it) {
    iface_.await(name_.number, posted_ << 1, is_worth_it);
  }
  [[nodiscard]] bool has_unsignalled() const noexcept { return posted_ > signalled_; }
  /// Counts a tick, and returns for how many a completion has been overdue.
  int count_silence() noexcept { return awaits_completion() ? ++silent_ticks_ : 0; }

 private:
  static constexpr std::uint64_t signal_interval = 16;

  [[nodiscard]] std::optional<Error> modify(ibv_qp_attr& attributes, int mask);

  Interface& iface_;
  Owned<ibv_qp> pair_;
  QueueName name_;
  std::uint32_t depth_ = 0;
  std::uint32_t most_pieces_ = 0;
  std::uint32_t inline_bytes_ = 0;
  int silent_ticks_ = 0;
  std::uint64_t posted_ = 0;
  std::uint64_t signalled_ = 0;
  std::uint64_t retired_ = 0;
};

/// Why the far end of `path` cannot be reached.
[[nodiscard]] Error no_path(const Adapter& adapter, const Path& path, const Error& why) noexcept;

/// The failure of a lane.
struct Fault {
  Error error;
  Sign sign = Sign::cause;
};

[[nodiscard]] Fault explain(const ibv_wc& completion);
[[nodiscard]] Fault explain(ibv_event_type event);

}  // namespace keel::detail::ib
