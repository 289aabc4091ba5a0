// The QP of a lane that carries frames and streams, as sends into the peer's SRQ.
#pragma once

#include <boost/circular_buffer.hpp>
#include <cstdint>
#include <optional>

#include "transports/ib/credit_window.hpp"
#include "transports/ib/queue_pair.hpp"

namespace keel::detail::ib {

class SendQp final : public DrainingQp, QpHandler, NonMovable {
 public:
  SendQp(Interface& iface, LaneBase& lane) : iface_(iface), lane_(&lane), qp_(iface) {}
  ~SendQp() override;

  /// It also reserves `other_entries` in its CQ, for the lane's RMA QPs.
  [[nodiscard]] std::optional<Error> open(int other_entries);
  void set_peer(const QpAddress& peer) noexcept { credits_ = peer.credits; }
  /// Like `QueuePair::connect`.
  [[nodiscard]] std::optional<Error> connect(const Path& path, const QpAddress& peer) noexcept {
    return qp_.connect(path, peer.messages);
  }
  [[nodiscard]] ibv_cq* cq() const noexcept { return cq_; }
  [[nodiscard]] const QpId& id() const noexcept { return qp_.id(); }
  /// Enlarges the credit window from its minimum. The next send tells the peer.
  void widen_window();
  [[nodiscard]] bool has_received() const noexcept { return window_.has_received(); }

  // As in `Lane`.
  [[nodiscard]] bool try_send(ConstBytes head, Pieces payload, std::size_t frame_bytes);
  [[nodiscard]] std::size_t try_stream(StreamId stream, Pieces pieces);

  /// Probes an idle peer, as a keepalive. Returns for how many ticks its NIC has not answered.
  [[nodiscard]] int on_tick();
  /// Probes behind unsignalled sends. Returns as `QueuePair::count_stall_check`.
  [[nodiscard]] int on_stall_check();
  /// Waits briefly until the peer's NIC has acknowledged all sends.
  void linger(const std::function<bool()>& is_peer_there);
  /// Moves the QP to the error state, so that the peer's sends fail. The lane gets no more calls.
  void close() noexcept;
  [[nodiscard]] bool is_drained() const override { return is_drained_; }

 private:
  struct InFlight {
    std::uint64_t request;  // the value of `QueuePair::posted` after its WR
    BounceBuffer* bounce;
  };

  bool on_completion(const ibv_wc& completion) override;
  void on_async_event(ibv_event_type event) override;
  [[nodiscard]] bool on_sent(const ibv_wc& completion);
  [[nodiscard]] bool on_received(const ibv_wc& completion, ConstBytes bytes);
  [[nodiscard]] bool deliver(Content content, ConstBytes bytes);
  [[nodiscard]] bool wake_sender();
  void grow_window_to(std::size_t size);
  void fail(const Fault& fault);

  [[nodiscard]] bool may_send() noexcept;
  void prepare(ibv_send_wr& request, Content content, BounceBuffer* bounce);
  void post(std::span<ibv_send_wr> requests);
  void grant_if_due();
  void probe();

  Interface& iface_;
  LaneBase* lane_;  // null once it has closed, or its peer has broken the protocol
  ibv_cq* cq_ = nullptr;
  int entries_ = 0;
  CreditWindow window_;
  std::uint32_t credits_ = 0;
  bool has_refused_ = false;
  bool has_completed_ = false;  // since the last tick
  bool is_broken_ = false;
  bool is_drained_ = false;
  boost::circular_buffer<InFlight> in_flight_;  // has room for all that the QP can hold
  QueuePair qp_;
};

}  // namespace keel::detail::ib
