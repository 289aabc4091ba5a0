// The workload of tagged messages: send, receive, probe and claim.
#include "sim/workload/message_tracker.hpp"

namespace keel::detail::sim {
namespace {

// A tag holds the message's number above two class bits. Receives match on those bits only.
constexpr unsigned class_bits = 2;
constexpr Tag classes = 1 << class_bits;

class TagWorkload final : public Workload {
 public:
  TagWorkload(Run& run, MessageTracker& messages) : Workload(run), messages_(messages) {}

  std::vector<Action> actions() override {
    return {{24, [this](Actor& actor) { send(actor); }},
            {18, [this](Actor& actor) { receive(actor); }},
            {5, [this](Actor& actor) { probe_and_claim(actor, pick_filter(actor)); }}};
  }

  void check_waiting() override {
    for (const Receive& each : receives_) {
      const Operation& receive = *each.operation;
      if (!receive.pending()) continue;
      run_.check(!receive.cancel_requested(run_.now()), receive, "was cancelled, and still waits");
      const auto found = receive.actor->worker().probe(each.match);
      // A `Peer` may by now name a newer endpoint than the one that the receive was posted on.
      run_.check(!found || !found.value() || receive.dest.peer_actor != nullptr, receive,
                 "waits beside a message that it matches");
    }
  }

  void drain(Actor& actor) override {
    // By now, one peer's messages may have piled up on several endpoints.
    for (const PeerEntry& entry : actor.peers) {
      if (!entry.actor->alive()) continue;
      const Filter filter{{.mask = 0, .source = entry.peer}, {entry.peer, nullptr, entry.actor}};
      while (probe_and_claim(actor, filter)) messages_.resolve_claim(actor);
    }
    while (probe_and_claim(actor, {{.mask = 0}, {}})) messages_.resolve_claim(actor);
  }

  void cancel_pending() override {
    for (const Receive& each : receives_) {
      if (each.operation->pending()) run_.requests().cancel(*each.operation);
    }
  }

  void verify() override {
    for (auto later = receives_.begin(); later != receives_.end(); ++later) {
      if (later->message == nullptr) continue;
      for (auto earlier = receives_.begin(); earlier != later; ++earlier) {
        run_.check(!was_passed_over(*earlier, *later), *earlier->operation,
                   "was passed over for a later receive");
      }
    }
    receives_.clear();
  }

 private:
  struct Filter {
    Match match;
    TargetRef source;
  };
  struct Receive {
    Operation* operation;
    Match match;
    const Message* message = nullptr;
  };

  Filter pick_filter(Actor& actor) {
    Random& random = run_.random();
    const TargetRef source =
        random.chance(0.5) ? run_.pick_target(actor).value_or(TargetRef{}) : TargetRef{};
    return {{random.below(classes), random.below(classes), source.target}, source};
  }

  void send(Actor& actor) {
    const std::optional<TargetRef> dest = run_.pick_target(actor);
    if (!dest) return;
    Message& message = messages_.create(actor, *dest, "send");
    message.tag = message.number << class_bits | run_.random().below(classes);
    run_.requests().post(*message.send, [&](Worker& worker, const ConstBuffers& data) {
      return worker.send(dest->target, message.tag, data, message.options);
    });
  }

  void receive(Actor& actor) {
    const Filter filter = pick_filter(actor);
    Operation& operation = run_.requests().create(actor, "receive", filter.source);
    Receive& receive = receives_.emplace_back(Receive{&operation, filter.match});
    const std::size_t ample = run_.plan().options.network.eager_limit_bytes + 200;
    const std::size_t room = run_.random().chance(0.7) ? ample : run_.pick_size();
    operation.buffer = Buffer(room, run_.random());
    operation.buffer.maybe_pack(run_.random());
    operation.deadline = run_.pick_deadline();
    operation.may_change_endpoint = filter.source.peer_actor != nullptr;
    operation.on_end = [this, &receive](const Operation&) { on_received(receive); };
    run_.requests().post(operation, [&](Worker& worker, const MutableBuffers& buffer) {
      return worker.receive(filter.match, buffer, operation.deadline);
    });
  }

  void on_received(Receive& receive) {
    const Operation& operation = *receive.operation;
    const Completion& outcome = operation.outcome;
    if (outcome.status == Status::cancelled) {
      run_.check(operation.buffer.holds(0, 0), operation, "was cancelled, but has written");
    }
    if (operation.unreported) return messages_.note_unreported(operation, receive.match);
    // A receive that matched a message and then failed reports that message's envelope.
    const bool is_delivered = outcome.status == Status::ok || outcome.status == Status::truncated;
    if (!is_delivered && outcome.message.source == Endpoint::none) return;
    Message* message = identify(*operation.actor, receive.match, outcome.message);
    if (message == nullptr) return;
    receive.message = message;
    messages_.take(*message, operation.posted_tick, receive.match);
    if (is_delivered) messages_.deliver(*message, operation);
  }

  bool probe_and_claim(Actor& actor, Filter filter) {
    run_.count_operation();
    const auto probed = actor.call([&](Worker& worker) { return worker.probe(filter.match); });
    const auto claim = [&](Worker& worker) { return worker.claim(filter.match); };
    // Here `limit_reached` reports lost messages. A claim does so only once, so it is not repeated.
    const auto claimed =
        probed.status() == Status::limit_reached ? actor.try_call(claim) : actor.call(claim);
    filter.source.resolve(actor);
    const bool found = claimed && claimed.value();
    run_.expect(found == (probed && probed.value()) &&
                    (!found || probed.value()->tag == claimed.value()->message.tag),
                "a probe and a claim of {} disagree", actor.name());
    Message* message = found ? identify(actor, filter.match, claimed.value()->message) : nullptr;
    if (message == nullptr) return false;
    run_.note(actor, "claim", message->send->name());
    messages_.take(*message, run_.tick(), filter.match);
    messages_.add_claim(actor, claimed.value()->claim, *message);
    return true;
  }

  Message* identify(Actor& actor, const Match& match, const Envelope& envelope) {
    Message* message = messages_.identify(actor, envelope.tag >> class_bits, envelope);
    if (message == nullptr) return nullptr;
    const Target source = match.source;
    const bool from_source = source.is_any() || source.endpoint() == envelope.source ||
                             is_peer(actor, source.peer(), *message->send->actor);
    run_.check(!message->active && accepts(match, envelope.tag) && from_source, *message->send,
               "was taken by a receive that does not match it");
    return message;
  }

  static bool is_peer(const Actor& actor, Peer peer, const Actor& sender) {
    return std::any_of(actor.peers.begin(), actor.peers.end(), [&](const PeerEntry& entry) {
      return entry.peer == peer && entry.actor == &sender;
    });
  }

  // A receive that ended as cancelled was still unmatched when `cancel` was called.
  static bool was_passed_over(const Receive& earlier, const Receive& later) {
    const Operation& operation = *earlier.operation;
    const Target source = earlier.match.source;
    return operation.actor == later.operation->actor &&
           operation.outcome.status == Status::cancelled &&
           operation.cancelled_tick > later.operation->ended_tick &&
           accepts(earlier.match, later.message->tag) &&
           (source.is_any() || source.endpoint() == later.message->arrived_on->endpoint);
  }

  MessageTracker& messages_;
  std::deque<Receive> receives_;
};

}  // namespace

void add_tags(Run& run, MessageTracker& messages) {
  run.add(std::make_unique<TagWorkload>(run, messages));
}

}  // namespace keel::detail::sim
