// Records what each side of a message was told, and compares the two.
#include "sim/workload/message_tracker.hpp"

#include <algorithm>

namespace keel::detail::sim {
namespace {

bool is_unhandled(const Message& message) {
  return message.active && message.tag == MessageTracker::unknown_handler;
}

// True if the receiver has force-closed an endpoint that may be the remote side of `senders`.
bool may_have_dropped(const Actor& receiver, const EndpointRecord& senders) {
  return std::ranges::any_of(receiver.endpoints, [&](const auto& entry) {
    const EndpointRecord& ep = entry.second;
    return ep.forced_tick != 0 && (ep.receives_from == nullptr || ep.receives_from == &senders) &&
           (ep.remote_host == senders.owner->host() || !ep.is_remote_host_known);
  });
}

// True if `later` was matched by a `Peer` that names the sender of both messages.
bool is_from_same_peer(const Message& earlier, const Message& later) {
  return later.taken_by.source.peer() != Peer::none && earlier.send->actor == later.send->actor &&
         earlier.arrived_on->owner == later.arrived_on->owner &&
         !earlier.send->dest.ep->is_to_listener && !earlier.arrived_on->is_to_listener;
}

}  // namespace

Message& MessageTracker::create(Actor& actor, const TargetRef& dest, std::string_view kind) {
  Random& random = run_.random();
  Message& message = messages_.emplace_back();
  message.number = messages_.size();
  message.length = run_.pick_size();
  if (random.chance(0.3)) message.options.immediate = random.next();
  message.options.synchronous = random.chance(0.15);
  message.options.deadline = run_.pick_deadline();

  message.send = &run_.requests().create(actor, kind, dest);
  message.send->deadline = message.options.deadline;
  message.send->buffer = Buffer(message.length, random);
  message.send->buffer.fill(message.number);
  message.send->buffer.maybe_pack(random);
  return message;
}

Message* MessageTracker::identify(Actor& receiver, std::uint64_t number, const Envelope& envelope) {
  if (number == 0 || number > messages_.size()) {
    run_.fail(fmt::format("{} got a message that nobody sent", receiver.name()));
    return nullptr;
  }
  Message& message = messages_[number - 1];
  const Operation& send = *message.send;
  run_.check(envelope.tag == message.tag && envelope.length == message.length &&
                 envelope.immediate == message.options.immediate,
             send, "arrived with another tag, length or immediate");
  EndpointRecord* from = send.dest.ep;
  if (!run_.check(from != nullptr, send, "arrived, but had no endpoint")) return nullptr;

  EndpointRecord& to = receiver.ep(envelope.source, send.actor->host());
  const auto is_or_may_be = [](const EndpointRecord* known, const EndpointRecord& ep) {
    return known == nullptr || known == &ep;
  };
  const bool has_early_data = run_.plan().options.network.many_routes;
  run_.check(is_or_may_be(from->sends_to, to) && is_or_may_be(to.receives_from, *from) &&
                 (has_early_data ||
                  (is_or_may_be(from->receives_from, to) && is_or_may_be(to.sends_to, *from))),
             send, "arrived at the wrong endpoint");
  const auto fits = [](const EndpointRecord& ep, const EndpointRecord& other) {
    return ep.remote_host == other.owner->host() &&
           (ep.remote_actor == nullptr || ep.remote_actor == other.owner);
  };
  run_.check(fits(*from, to) && fits(to, *from), send, "arrived at the wrong worker");
  from->sends_to = message.arrived_on = &to;
  from->remote_actor = &receiver;
  to.receives_from = from;
  to.remote_actor = send.actor;
  return &message;
}

void MessageTracker::take(Message& message, std::uint64_t tick, const Match& match) {
  run_.check(message.taken_tick == 0, *message.send, "arrived twice");
  message.taken_tick = tick;
  message.taken_by = match;
}

void MessageTracker::deliver(Message& message, const Operation& receive) {
  const std::size_t room = receive.buffer.size();
  message.receive_status = receive.outcome.status;
  run_.check((message.receive_status == Status::truncated) == (message.length > room), receive,
             "is wrong about truncation");
  run_.check(receive.buffer.holds(message.number, std::min(message.length, room)), receive,
             "holds the wrong bytes");
}

void MessageTracker::add_claim(Actor& actor, Claim claim, Message& message) {
  message.claimed = true;
  open_claims_.push_back({&actor, claim, &message});
}

void MessageTracker::resolve_claim(Actor& actor) {
  const auto found =
      std::find_if(open_claims_.rbegin(), open_claims_.rend(),
                   [&](const OpenClaim& open_claim) { return open_claim.actor == &actor; });
  if (found == open_claims_.rend()) return;
  const OpenClaim open_claim = *found;
  open_claims_.erase(std::next(found).base());
  Message& message = *open_claim.message;
  message.claimed = false;

  if (const Result<ConstBytes> payload = actor.worker().payload(open_claim.claim)) {
    run_.check(payload->size() == message.length && is_content(payload.value(), message.number),
               *message.send, "was kept with the wrong bytes");
  }
  if (run_.random().chance(0.75)) return receive_claim(open_claim);
  run_.count_operation();
  run_.note(actor, "discard", message.send->name());
  run_.check(
      actor.call([&](Worker& worker) { return worker.discard(open_claim.claim); }) == Status::ok,
      *message.send, "could not be discarded");
  if (!message.delivered()) message.receive_status = Status::declined;
}

void MessageTracker::receive_claim(const OpenClaim& open_claim) {
  Message& message = *open_claim.message;
  Operation& receive =
      run_.requests().create(*open_claim.actor, "receive of a claim", {.ep = message.arrived_on});
  receive.deadline = run_.pick_deadline();
  const std::size_t room = run_.random().chance(0.8) ? message.length : run_.pick_size();
  receive.buffer = Buffer(room, run_.random());
  receive.buffer.maybe_pack(run_.random());
  receive.on_end = [this, &message](const Operation& ended) {
    const Status status = ended.outcome.status;
    if (status != Status::ok && status != Status::truncated) return;
    identify(*ended.actor, message.number, ended.outcome.message);
    deliver(message, ended);
  };
  run_.requests().post(receive, [&](Worker& worker, const MutableBuffers& buffer) {
    return worker.receive(open_claim.claim, buffer, receive.deadline);
  });
}

std::vector<Message*> MessageTracker::sent_on(const EndpointRecord& ep) {
  std::vector<Message*> sent;
  for (std::size_t index = verified_; index < messages_.size(); ++index) {
    if (messages_[index].send->dest.ep == &ep) sent.push_back(&messages_[index]);
  }
  return sent;
}

std::vector<Action> MessageTracker::actions() {
  return {{6, [this](Actor& actor) { resolve_claim(actor); }}};
}

void MessageTracker::check_waiting() {
  for (std::size_t index = verified_; index < messages_.size(); ++index) {
    const Message& message = messages_[index];
    const Operation& send = *message.send;
    if (!send.pending() || message.claimed) continue;
    run_.check(!send.cancel_requested(run_.now()), send, "was cancelled, and still waits");
    run_.check(!message.active && message.taken_tick == 0, send, "was taken, and still waits");
  }
}

void MessageTracker::drain(Actor& actor) {
  for (std::size_t count = open_claims_.size(); count > 0; --count) resolve_claim(actor);
}

void MessageTracker::verify() {
  for (; verified_ < messages_.size(); ++verified_) {
    const Message& message = messages_[verified_];
    check_agreement(message);
    if (message.taken_tick == 0) continue;
    const std::uint64_t forced_tick = message.arrived_on->forced_tick;
    run_.check(forced_tick == 0 || message.taken_tick < forced_tick, *message.send,
               "was still there after a forced close of its endpoint");
    for (std::size_t earlier = 0; earlier < verified_; ++earlier) {
      check_order(messages_[earlier], message);
    }
  }
  check_closes_with_no_handler();
}

void MessageTracker::check_agreement(const Message& message) {
  const Operation& send = *message.send;
  const Status status = send.outcome.status;
  if (status == Status::outcome_unknown) return;
  if (status != Status::ok && status != Status::truncated) {
    run_.check(!message.delivered(), send,
               fmt::format("ended with {}, and was delivered", to_string(status)));
    run_.check(status != Status::declined || message.receive_status == status, send,
               "ended with declined, but nobody declined it");
    run_.check(status != Status::no_handler || is_unhandled(message), send,
               "found no handler, but had one");
    return;
  }
  const EndpointRecord* ep = send.dest.ep;
  if (!run_.check(ep != nullptr, send, "was sent on no endpoint")) return;
  const bool too_long = message.length > run_.plan().options.network.eager_limit_bytes &&
                        ep->remote_host != send.actor->host();
  if (message.options.synchronous || too_long || status == Status::truncated) {
    run_.check(message.receive_status == status, send,
               "was a rendezvous, and its receive disagrees");
  }
  check_close(message);
  check_arrival(message);
}

// Checks what a flush with `FlushMessages::arrived` promises about a message whose send succeeded.
void MessageTracker::check_arrival(const Message& message) {
  if (message.matched_by_tick == 0 || is_unhandled(message)) return;
  if (message.taken_tick != 0 && message.taken_tick < message.matched_by_tick) return;
  const EndpointRecord& ep = *message.send->dest.ep;
  const Actor* receiver = run_.surviving_peer(ep);
  run_.check(message.taken_tick == 0 && (receiver == nullptr || may_have_dropped(*receiver, ep)),
             *message.send, "was not at its peer when a flush said that it had arrived");
}

// Checks what a graceful close promises about a message whose send succeeded.
void MessageTracker::check_close(const Message& message) {
  const Operation& send = *message.send;
  const EndpointRecord& ep = *send.dest.ep;
  if (!ep.closed_in_order()) return;
  if (is_unhandled(message)) {
    run_.check(ep.close_status != Status::ok, send, "had no handler, and the close said ok");
    return;
  }
  // A receiver that has died since may have got the message without ever matching it.
  const Actor* receiver = run_.surviving_peer(ep);
  run_.check(receiver == nullptr || message.taken_tick != 0 || may_have_dropped(*receiver, ep),
             send, "never arrived, though its endpoint closed in good order");
}

void MessageTracker::check_closes_with_no_handler() {
  for (const Actor& actor : run_.actors()) {
    for (const auto& entry : actor.endpoints) {
      const EndpointRecord& ep = entry.second;
      const auto explains = [&](const Message& message) {
        return message.send->dest.ep == &ep && is_unhandled(message);
      };
      run_.expect(ep.close_status != Status::no_handler || std::ranges::any_of(messages_, explains),
                  "a close of {} ended with no_handler, but every message had one", actor.name());
    }
  }
}

// Checks the matching order: a receive that accepts both messages must get the earlier one.
void MessageTracker::check_order(const Message& earlier, const Message& later) {
  if (earlier.active != later.active || !accepts(later.taken_by, earlier.tag)) return;
  const bool is_same_endpoint = earlier.send->dest.ep == later.send->dest.ep;
  if (earlier.taken_tick != 0) {
    if (!is_same_endpoint && !is_from_same_peer(earlier, later)) return;
    if (earlier.taken_tick < later.taken_tick) return;
    run_.fail(fmt::format("{} overtook {}{}", later.send->name(), earlier.send->name(),
                          is_same_endpoint ? "" : ", on an earlier endpoint to the same peer"));
  } else if (is_same_endpoint && !is_unhandled(earlier)) {
    run_.check(may_be_skipped(earlier, later), *earlier.send,
               "was skipped: a later message arrived, and no receive got an error in its place");
  }
}

// Nothing has matched `earlier`, which is legal only if it never arrived or was cancelled.
bool MessageTracker::may_be_skipped(const Message& earlier, const Message& later) const {
  const Operation& send = *earlier.send;
  const auto may_have_taken_it = [&](const auto& unreported) {
    const auto& [receive, match] = unreported;
    return receive->actor == later.arrived_on->owner && receive->posted_tick < later.taken_tick &&
           accepts(match, earlier.tag);
  };
  if (std::ranges::any_of(unreported_, may_have_taken_it)) return true;
  if (send.outcome.status == Status::ok) return false;
  return !later.delivered() || !send.request.pending() || send.cancel_requested(send.ended_at);
}

}  // namespace keel::detail::sim
