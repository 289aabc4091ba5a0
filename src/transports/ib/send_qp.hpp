// The half of a lane that carries frames and streams, by sends into the peer's shared buffers.
#pragma once

#include <boost/circular_buffer.hpp>
#include <cstdint>
#include <optional>

#include "transports/ib/queue_pair.hpp"
#include "transports/ib/window.hpp"

namespace keel::detail::ib {

class SendQp final : public Remains, Handler, NonMovable {
 public:
  SendQp(Interface& iface, Member& lane) : iface_(iface), lane_(&lane), pair_(iface) {}
  ~SendQp() override;

  /// It also reserves `other_entries` in its completion queue, for the lane's other queue pairs.
  [[nodiscard]] std::optional<Error> open(int other_entries);
  void meet(const QpAddress& peer) noexcept { credits_ = peer.credits; }
  /// Like `QueuePair::connect`.
  [[nodiscard]] std::optional<Error> connect(const Path& path, const QpAddress& peer) noexcept {
    return pair_.connect(path, peer.messages);
  }
  [[nodiscard]] ibv_cq* completions() const noexcept { return completions_; }
  [[nodiscard]] const QueueName& name() const noexcept { return pair_.name(); }
  /// It starts with the fewest credits. The peer learns of more with the next message.
  void widen_window();
  [[nodiscard]] bool has_received() const noexcept { return window_.has_received(); }

  // As in `Lane`.
  [[nodiscard]] bool try_send(ConstBytes head, Pieces payload, std::size_t frame_bytes);
  [[nodiscard]] std::size_t try_stream(StreamId stream, Pieces pieces);

  /// Probes a peer that has been silent. Returns for how many ticks its device has not answered.
  [[nodiscard]] int on_tick();
  /// Waits briefly for the peer's device to have all that was sent.
  void deliver_rest(const std::function<bool()>& is_peer_there);
  /// It calls its lane no more, and the peer's sends fail.
  void close() noexcept;
  [[nodiscard]] bool is_drained() const override { return is_drained_; }

 private:
  struct Borrowed {
    std::uint64_t request;  // in the count of `QueuePair::posted`
    Slot* slot;
  };

  bool on_completion(const ibv_wc& completion) override;
  void on_fault(ibv_event_type event) override;
  [[nodiscard]] bool on_sent(const ibv_wc& completion);
  [[nodiscard]] bool on_received(const ibv_wc& completion, ConstBytes bytes);
  [[nodiscard]] bool deliver(Content content, ConstBytes bytes);
  [[nodiscard]] bool wake_sender();
  void grow_window_to(std::size_t size);
  void fail(const Fault& fault);

  [[nodiscard]] bool may_send() noexcept;
  [[nodiscard]] Slot* take_slot();
  void prepare(ibv_send_wr& request, Content content, Slot* slot);
  void post(std::span<ibv_send_wr> requests);
  void grant_if_due();
  void probe();

  Interface& iface_;
  Member* lane_;  // null once it has closed, or its peer has broken the protocol
  ibv_cq* completions_ = nullptr;
  int entries_ = 0;
  Window window_;
  std::uint32_t credits_ = 0;
  bool has_refused_ = false;
  bool has_heard_ = false;  // since the last tick
  bool is_broken_ = false;
  bool is_drained_ = false;
  boost::circular_buffer<Borrowed> borrowed_;  // has room for all that the QP can hold
  QueuePair pair_;
};

}  // namespace keel::detail::ib
