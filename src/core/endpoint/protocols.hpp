// The list of an endpoint's protocols, and the choice of a protocol for each send.
#pragma once

#include "am/receiver.hpp"
#include "core/endpoint/sink.hpp"
#include "proto/eager/sender.hpp"
#include "proto/link/handshake.hpp"
#include "proto/rndv/sender.hpp"
#include "rma/initiator.hpp"
#include "rma/target.hpp"
#include "tag/matcher.hpp"

namespace keel::detail {

/// Calls `visit(Table{})` for each transition table, for code that reports on all of them.
template <class Visit>
constexpr void for_each_machine(Visit visit) {
  std::apply(
      [&](auto... tables) { (visit(tables), ...); },
      std::tuple<EagerSend, EagerMessage, RendezvousSend, RendezvousOffer, Receive, ClientHandshake,
                 ServerHandshake, Link, RmaRequest, RmaFence, RmaFlush, RmaLanding, RmaServing>());
}

/// Sends tagged and active messages in the order of their posting, each by the protocol that suits
/// it.
class MessageSender final : public Protocol {
 public:
  MessageSender(Runtime& runtime, EndpointSink& sink, EagerSender<EndpointSink>& eager,
                RndvSender<EndpointSink>& rndv) noexcept
      : Protocol(runtime), sink_(sink), eager_(eager), rndv_(rndv) {}

  /// Sends a message with no request, if it is eager and need not wait. If false, nothing has
  /// happened. `type` is an eager one, here and below.
  [[nodiscard]] bool try_send(PacketType type, Tag tag, ConstBytes header, ConstBytes payload,
                              const SendOptions& options) {
    return sink_.link_state() == Link::State::open && sink_.channel().is_clear() &&
           !options.synchronous && select(type, payload.size()) == Choice::eager &&
           eager_.try_send(make_head(type, tag, header.size(), options.immediate), header, payload);
  }

  Request post(PacketType type, Tag tag, const ConstBuffers& header, const ConstBuffers& data,
               const SendOptions& options) {
    const auto header_bytes = checked_size(header);
    if (!checked_size(data) || !header_bytes || *header_bytes > most_header_bytes(type)) {
      return Request(Status::invalid_argument);
    }
    if (!header.is_list() && !data.is_list() &&
        try_send(type, tag, header.pieces().front(), data.pieces().front(), options)) {
      return Request(Status::ok);
    }
    return enqueue(make_head(type, tag, *header_bytes, options.immediate), header, data, options);
  }

  void send_queued() {
    Channel& channel = sink_.channel();
    for (int sent = 0; has_queued() && !channel.is_blocked(); ++sent) {
      if (sent == packets_per_turn) return sink_.schedule();
      if (!try_send(channel.messages().front())) return;
      channel.note_message_sent();
    }
  }
  [[nodiscard]] bool has_queued() const { return !sink_.channel().messages().empty(); }
  [[nodiscard]] bool try_drain() const { return !has_queued(); }
  void abort() { lose_all(sink_.channel().messages()); }

 private:
  enum class Choice : std::uint8_t {
    eager,
    rendezvous,
    rendezvous_for_lack_of_credit,
    wait_for_credit
  };

  // The one place that selects a message's protocol. It is asked only when the message is next to
  // go, since the lane, and with it the eager limit, is unknown while the endpoint connects.
  [[nodiscard]] Choice select(PacketType type, std::size_t size_bytes) const noexcept {
    if (size_bytes > sink_.channel().capabilities().eager_limit_bytes) return Choice::rendezvous;
    if (eager_.has_credit(type, size_bytes)) return Choice::eager;
    return is_tagged(type) ? Choice::rendezvous_for_lack_of_credit : Choice::wait_for_credit;
  }

  // A request starts as eager. Rendezvous adopts it if it is synchronous, or once `select` says so.
  [[gnu::noinline]] Request enqueue(const MessageHead& head, const ConstBuffers& header,
                                    const ConstBuffers& data, const SendOptions& options) {
    if (!Link::takes_sends(sink_.link_state())) return Request(sink_.refusal());
    Block header_copy(runtime_.blocks, head.header_bytes);
    Cursor(header).copy_to(header_copy.bytes());
    if (data.is_list()) runtime_.scratch.reserve(max_eager_bytes);  // so that `flatten` cannot fail
    RequestImpl* request = runtime_.requests.create(eager_, options.deadline, Cursor(data));
    if (request == nullptr) return Request(Status::limit_reached);
    request->emplace<QueuedSend>(head, std::move(header_copy));
    if (options.synchronous) rndv_.adopt(*request);

    const bool is_first = !has_queued() && !sink_.channel().is_blocked();
    sink_.channel().messages().push_back(*request);
    if (is_first) (void)try_send(*request);
    return runtime_.requests.finish_posting(*request);
  }

  // If it is sent, the request has left the queue.
  bool try_send(RequestImpl& request) {
    if (request.owner == &eager_) {
      const Choice choice = select(request.state<QueuedSend>().head.type, request.data.size());
      if (choice == Choice::eager) return eager_.try_send(request);
      if (choice == Choice::wait_for_credit) return false;
      if (choice == Choice::rendezvous_for_lack_of_credit)
        eager_.give_up_for_lack_of_credit(request);
      rndv_.adopt(request);
    }
    return rndv_.try_send(request);
  }

  EndpointSink& sink_;
  EagerSender<EndpointSink>& eager_;
  RndvSender<EndpointSink>& rndv_;
};

/// The protocols' state that belongs to the worker, and that its endpoints share.
struct SharedState {
  SharedState(Runtime& runtime, Regions& its_regions, std::uint32_t id_salt,
              std::uint64_t hash_salt)
      : regions(its_regions),
        credits(runtime),
        read_policy(runtime.config.shm_cross_memory),
        posted(hash_salt),
        store{IdMap<HeldMessage<EndpointSink>, Claim>(id_salt), UnexpectedQueue(hash_salt)},
        matcher(runtime, posted, store),
        flusher(runtime) {}

  Regions& regions;
  EagerReceiver<EndpointSink>::Credits credits;
  ReadPolicy read_policy;
  PostedQueue posted;
  Inbox<EndpointSink>::Store store;
  Matcher<EndpointSink> matcher;
  AmReceiver<EndpointSink>::Handlers handlers;
  Flusher<RmaInitiator<EndpointSink>> flusher;
};

/// The protocols of one endpoint. Each keeps its own state private.
class Protocols {
  using Sink = EndpointSink;

  Runtime& runtime_;
  Sink& sink_;
  SharedState& shared_;

 public:
  Protocols(Runtime& runtime, Sink& sink, SharedState& shared) noexcept
      : runtime_(runtime), sink_(sink), shared_(shared) {}

  /// Calls `visit` with each protocol until it returns true. This is the order in which they are
  /// offered a packet, served and aborted.
  template <class Visit>
  bool any(Visit visit) {
    return visit(eager_receiver) || visit(rndv_receiver) || visit(rndv_sender) ||
           visit(eager_sender) || (target && visit(*target)) || visit(messages) ||
           (initiator && visit(*initiator)) || visit(tag) || visit(am) || visit(offers) ||
           visit(inbox);
  }
  template <class Visit>
  void for_each(Visit visit) {
    any([&](auto& protocol) { return visit(protocol), false; });
  }

  // The state of RMA is large, so it is made on first use.
  RmaInitiator<Sink>& use_initiator() {
    if (!initiator) [[unlikely]]
      initiator = std::make_unique<RmaInitiator<Sink>>(runtime_, sink_, shared_.flusher);
    return *initiator;
  }
  void prepare_for(PacketType type) {
    if (type == PacketType::answer) use_initiator();
    if (is_rma_command(type) && !target) {
      target = std::make_unique<RmaTarget<Sink>>(runtime_, sink_, shared_.regions);
    }
  }

  EagerSender<Sink> eager_sender{runtime_, sink_};
  RndvSender<Sink> rndv_sender{runtime_, sink_};
  MessageSender messages{runtime_, sink_, eager_sender, rndv_sender};
  EagerReceiver<Sink> eager_receiver{runtime_, sink_, shared_.credits};
  RndvReceiver<Sink> rndv_receiver{runtime_, sink_, shared_.read_policy};
  RndvOffers<Sink> offers{runtime_, sink_, rndv_receiver};
  Inbox<Sink> inbox{runtime_, sink_, shared_.store, eager_receiver, offers};
  TagReceiver<Sink> tag{runtime_, sink_, shared_.posted, inbox, eager_receiver, rndv_receiver};
  AmReceiver<Sink> am{runtime_, sink_, shared_.handlers, inbox, eager_receiver, rndv_receiver};
  std::unique_ptr<RmaInitiator<Sink>> initiator;
  std::unique_ptr<RmaTarget<Sink>> target;
};

}  // namespace keel::detail
