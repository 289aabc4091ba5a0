// The sender's side of the eager protocol, which sends a message whole in one packet, and spends
// the credit that the receiver has granted.
#pragma once

#include <algorithm>

#include "proto/eager/machines.hpp"
#include "proto/link/link.hpp"
#include "proto/protocol.hpp"

namespace keel::detail {

template <class Sink>
class EagerSender final : public Protocol, public RequestOwner {
 public:
  EagerSender(Runtime& runtime, Sink& sink) noexcept : Protocol(runtime), sink_(sink) {}

  /// Sets the credit that the handshake has brought.
  void open(std::uint64_t credit_bytes) noexcept { credit_bytes_ = credit_bytes; }
  /// Whether any message has gone out, of which nothing but a graceful close confirms the arrival.
  [[nodiscard]] bool has_sent() const noexcept { return has_sent_; }

  /// Sends a message as early data, which needs no credit. If false, nothing has happened.
  [[nodiscard]] bool try_send_early(const MessageHead& head, ConstBytes header,
                                    ConstBytes payload) {
    const bool is_sent = sink_.try_send_early(head, header, payload);
    has_sent_ |= is_sent;
    if (is_sent) sink_.channel().traffic.sent.add(payload.size());
    return is_sent;
  }

  /// Whether flow control lets the message go now. A tagged message needs credit for its bytes. An
  /// active message never waits at the receiver, and needs only room in the window.
  [[nodiscard]] bool has_credit(PacketType type, std::size_t size_bytes) const noexcept {
    return is_tagged(type) ? eager_cost(size_bytes) <= credit_bytes_ : active_room_ > 0;
  }
  /// For an active message at the front of the queue. A wait counts as a stall.
  [[nodiscard]] bool must_wait_for_window() noexcept {
    if (active_room_ <= 0) note_stall();
    return active_room_ <= 0;
  }
  void note_stall() noexcept {
    if (!std::exchange(is_stalled_, true)) ++sink_.channel().traffic.credit_stalls;
  }
  /// The RTS of an active message has been sent.
  void charge_window(const MessageHead& rts) noexcept {
    active_room_ -= active_cost(rts.header_bytes);
  }

  /// Sends a message that has credit. False if the lane is full, and then nothing has happened.
  [[nodiscard]] bool try_send(MessageHead head, ConstBytes header, ConstBytes payload) {
    if (!sink_.channel().try_send_message(head, header, payload)) return false;
    has_sent_ = true;
    sink_.channel().traffic.sent.add(payload.size());
    if (is_tagged(head.type)) {
      credit_bytes_ -= eager_cost(payload.size());
    } else {
      active_room_ -= active_cost(header.size() + payload.size());
    }
    return true;
  }
  /// The same for the first request of the channel's queue, which then completes.
  [[nodiscard]] bool try_send(RequestImpl& request) {
    QueuedSend& send = request.state<QueuedSend>();
    if (!try_send(send.head, send.header.bytes(), request.data.flatten(runtime_.scratch))) {
      return false;
    }
    sink_.channel().share_with_messages();
    fire(request, Event::accepted);
    return true;
  }
  /// The request has no credit, and is about to be given to the rendezvous protocol.
  void give_up_for_lack_of_credit(RequestImpl& request) { fire(request, Event::no_budget); }

  bool on_control(const Control& packet) {
    if (packet.type == PacketType::credit) {
      on_credit(packet.bytes);
    } else if (packet.type == PacketType::active_credit) {
      on_active_credit();
    } else if (packet.type == PacketType::recall) {
      on_recall(packet.bytes);
    } else {
      return false;
    }
    return true;
  }

  void interrupt(RequestImpl& request, Interruption interruption) override {
    fire(request, interruption == Interruption::lost ? Event::lost : Event::cancel);
  }
  bool describe(RequestImpl& request, PendingRequest& entry) override {
    entry.endpoint = sink_.id;
    request.state<QueuedSend>().describe(request.data, entry);
    return true;
  }

 private:
  using Event = EagerSend::Event;

  void fire(RequestImpl& request, Event event) {
    QueuedSend& send = request.state<QueuedSend>();
    auto state = EagerSend::State::queued;
    switch (runtime_.step<EagerSend>(state, event, request.number())) {
      case EagerSend::Action::complete:
        return runtime_.requests.complete(send, {Status::ok});
      case EagerSend::Action::become_rendezvous:
        ++runtime_.counters.budget_fallbacks;
        send.head.flags |= MessageHead::lacked_budget;
        return;
      case EagerSend::Action::withdraw:
        sink_.schedule();  // it may have held up the queue, or a close, for want of credit
        return runtime_.requests.complete(send, {request.cancel_status()});
      case EagerSend::Action::fail_unsent:
        return runtime_.requests.complete(send, {sink_.error().status});
    }
  }

  void on_credit(std::uint64_t bytes) {
    if (bytes > UINT64_MAX - credit_bytes_) return sink_.fail_protocol("a credit that overflows");
    credit_bytes_ += bytes;
  }

  void on_active_credit() {
    if (active_room_ > active_window - active_credit_units) {
      return sink_.fail_protocol("an ACTIVE_CREDIT for messages that were not sent");
    }
    active_room_ += active_credit_units;
    is_stalled_ = false;
    if (!sink_.channel().messages().empty()) sink_.schedule();
  }

  // An endpoint that is closing is about to give all its credit back anyway.
  void on_recall(std::uint64_t kept_bytes) {
    if (!sink_.check_reply_room() || sink_.link_state() != Link::State::open) return;
    const std::uint64_t bytes = credit_bytes_ - std::min(credit_bytes_, kept_bytes);
    credit_bytes_ -= bytes;
    sink_.channel().send_control({.type = PacketType::credit_return, .bytes = bytes});
  }

  Sink& sink_;
  std::uint64_t credit_bytes_ = 0;
  std::int32_t active_room_ = active_window;
  bool is_stalled_ = false;  // since the last ACTIVE_CREDIT
  bool has_sent_ = false;
};

}  // namespace keel::detail
