// The messages that have arrived on one endpoint and that no receive has taken yet. An unexpected
// message can still match a receive. A claimed one can be received only by its `Claim`.
#pragma once

#include <variant>

#include "base/id_map.hpp"
#include "proto/eager/receiver.hpp"
#include "proto/rndv/offers.hpp"
#include "tag/unexpected_queue.hpp"

namespace keel::detail {

template <class Sink>
class Inbox;

/// It is in the unexpected queue, and in its inbox's list, unless it is claimed.
template <class Sink>
struct HeldMessage : UnexpectedEntry, ListHook<HeldMessage<Sink>> {
  HeldMessage(Claim own_id, Inbox<Sink>& owner, TimePoint now, HeldPayload&& payload) noexcept
      : id(own_id), inbox(owner), arrived_at(now), body(std::move(payload)) {}
  HeldMessage(Claim own_id, Inbox<Sink>& owner, TimePoint now, const Rts& rts,
              RendezvousOffer::State state) noexcept
      : id(own_id),
        inbox(owner),
        arrived_at(now),
        body(std::in_place_type<Offer>, id, rts, state) {}

  [[nodiscard]] bool is_claimed() const noexcept { return !is_listed<HeldMessage>(*this); }
  /// Exactly one of these two is not null.
  [[nodiscard]] Offer* offer() noexcept { return std::get_if<Offer>(&body); }
  [[nodiscard]] HeldPayload* payload() noexcept { return std::get_if<HeldPayload>(&body); }

  Claim id;
  Inbox<Sink>& inbox;  // its endpoint stays, also after its end, for as long as it has messages
  TimePoint arrived_at;
  std::variant<HeldPayload, Offer> body;
};

template <class Sink>
class Inbox final : public Protocol {
 public:
  using Message = HeldMessage<Sink>;

  /// What the endpoints of a worker share.
  struct Store {
    IdMap<Message, Claim> messages;
    UnexpectedQueue unexpected;

    /// Null unless `claim` names a message that has been claimed.
    [[nodiscard]] Message* find_claimed(Claim claim) const noexcept {
      Message* message = messages.find(claim);
      return message != nullptr && message->is_claimed() ? message : nullptr;
    }
    /// Why a `hold` has failed.
    [[nodiscard]] Error why_full() const noexcept {
      if (messages.size() < decltype(messages)::capacity) return out_of_memory();
      return make_error(Status::limit_reached, "the worker holds 2^24 messages already");
    }
  };

  Inbox(Runtime& runtime, Sink& sink, Store& store, EagerReceiver<Sink>& eager,
        RndvOffers<Sink>& offers) noexcept
      : Protocol(runtime), sink_(sink), store_(store), eager_(eager), offers_(offers) {}

  [[nodiscard]] const Store& store() const noexcept { return store_; }
  [[nodiscard]] const Sink& sink() const noexcept { return sink_; }
  [[nodiscard]] std::size_t size() const noexcept { return size_; }
  [[nodiscard]] bool has_unexpected() const noexcept { return !unexpected_.empty(); }

  // These two keep a tagged message as unexpected, and an active message as claimed. If they give
  // null, nothing has happened.
  [[nodiscard]] Message* hold(const EagerPacket& packet) noexcept try {
    using enum EagerMessage::State;
    Message* message =
        add(packet.head, eager_.copy(packet, is_tagged(packet.head.type) ? unexpected : claimed));
    if (message != nullptr) eager_.start_holding(*message->payload());
    return message;
  } catch (const std::bad_alloc&) {
    return nullptr;
  }
  [[nodiscard]] Message* hold(const Rts& rts) noexcept try {
    using enum RendezvousOffer::State;
    Message* message = add(rts.head, rts, is_tagged(rts.head.type) ? unexpected : claimed);
    if (message != nullptr) offers_.add(*message->offer());
    return message;
  } catch (const std::bad_alloc&) {
    return nullptr;
  }
  void refuse_if_closing(Claim id) {
    if (Message* message = store_.messages.find(id)) offers_.refuse_if_closing(*message->offer());
  }

  [[nodiscard]] Envelope envelope(Message& message) const noexcept {
    if (const Offer* offer = message.offer())
      return sink_.envelope(offer->rts.head, offer->rts.length);
    return sink_.envelope(message.payload()->head, message.payload()->bytes.bytes().size());
  }

  void claim(Message& message) {
    fire(message, EagerMessage::Event::claim, RendezvousOffer::Event::claim);
    stop_matching(message);
  }
  // After these two, the message is gone.
  void receive(Message& message, RequestImpl& request) {
    fire(message, EagerMessage::Event::receive, RendezvousOffer::Event::receive, &request);
  }
  void discard(Message& message) {
    fire(message, EagerMessage::Event::discard, RendezvousOffer::Event::discard);
  }
  /// After the endpoint's end: drops all but the claimed messages.
  void discard_unexpected() {
    while (has_unexpected()) discard(unexpected_.front());
  }

  /// An offer is abandoned once its sender no longer waits. It keeps its place, so that no receive
  /// skips a lost message. Once the ended endpoint has been closed, this drops those at the queue's
  /// tail, unless the address table has the peer: a receive that names it can expect their error.
  void drop_trailing_offers() {
    if (!sink_.is_released() || sink_.peer() != Peer::none) return;
    while (has_unexpected() && is_abandoned(unexpected_.back())) discard(unexpected_.back());
  }

  bool on_control(const Control& packet) {
    if (packet.type != PacketType::cancel) return false;
    if (Message* ended = store_.messages.find(offers_.on_cancel(packet.send_id))) destroy(*ended);
    return true;
  }
  /// Keeps only so many trailing offers, so that a flood of them leaves little behind.
  void abort() {
    constexpr std::size_t most_kept = 16384;
    drop_trailing_offers();
    auto count = static_cast<std::size_t>(
        std::distance(unexpected_.rbegin(),
                      std::find_if_not(unexpected_.rbegin(), unexpected_.rend(), is_abandoned)));
    for (; count > most_kept; --count) discard(unexpected_.back());
  }

  // A gap stands for messages that a failure may have lost. It is `ok` if there is none, and else
  // the cause, which a receive has yet to report.
  [[nodiscard]] Status gap_before() const noexcept { return gap_before_; }
  Status take_gap_before() noexcept { return std::exchange(gap_before_, Status::ok); }
  void set_gap_after(Status cause) noexcept { gap_after_ = cause; }
  void inherit_gaps(Inbox& older) noexcept {
    for (const Status gap :
         {older.take_gap_before(), std::exchange(older.gap_after_, Status::ok)}) {
      if (gap_before_ == Status::ok) gap_before_ = gap;
    }
  }

 private:
  static bool is_abandoned(Message& message) noexcept {
    const Offer* offer = message.offer();
    return offer != nullptr && offer->state == RendezvousOffer::State::abandoned;
  }

  template <class... Body>
  Message* add(const MessageHead& head, Body&&... body) {
    Message* message =
        store_.messages.create(*this, runtime_.timers.recent_time(), std::forward<Body>(body)...);
    if (message == nullptr) return nullptr;
    ++size_;
    if (!is_tagged(head.type)) return message;
    store_.unexpected.push(*message, head.tag, sink_.id, sink_.worker_key());
    unexpected_.push_back(*message);
    return message;
  }

  void fire(Message& message, EagerMessage::Event eager_event, RendezvousOffer::Event offer_event,
            RequestImpl* receive = nullptr) {
    Offer* offer = message.offer();
    if (offer != nullptr ? offers_.fire(*offer, offer_event, receive)
                         : eager_.fire(message.id, *message.payload(), eager_event, receive)) {
      destroy(message);
    }
  }

  void stop_matching(Message& message) noexcept {
    // An ended endpoint may now have trailing offers, or be of no more use.
    if (sink_.has_ended()) sink_.schedule();
    if (message.is_claimed()) return;
    store_.unexpected.remove(message);
    unlist<Message>(message);
  }

  void destroy(Message& message) noexcept {
    stop_matching(message);
    --size_;
    store_.messages.destroy(message);
    if (store_.messages.has_become_sparse() || runtime_.blocks.has_freed_much())
      runtime_.trim_soon();
  }

  Sink& sink_;
  Store& store_;
  EagerReceiver<Sink>& eager_;
  RndvOffers<Sink>& offers_;
  List<Message> unexpected_;        // the oldest first
  std::size_t size_ = 0;            // of those, and the claimed ones
  Status gap_before_ = Status::ok;  // this endpoint's messages
  Status gap_after_ = Status::ok;
};

}  // namespace keel::detail
