// The list of an endpoint's protocols, of their tables, and of the state that they share.
#pragma once

#include "am/receiver.hpp"
#include "core/endpoint/message_sender.hpp"
#include "proto/link/bond_health.hpp"
#include "proto/link/handshake.hpp"
#include "rma/initiator.hpp"
#include "rma/target.hpp"
#include "tag/matcher.hpp"

namespace keel::detail {

/// Calls `visit(Table{})` for each transition table, for code that reports on all of them.
template <class Visit>
constexpr void for_each_machine(Visit visit) {
  std::apply([&](auto... tables) { (visit(tables), ...); },
             std::tuple<EagerSend, EagerMessage, RendezvousSend, RendezvousOffer, Receive,
                        ClientHandshake, ServerHandshake, Link, BondHealth, RmaRequest, RmaFence,
                        RmaFlush, RmaLanding, RmaServing>());
}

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
