// Records what each side of a message was told, and compares the two.
#include "sim/workload/mail.hpp"

#include <algorithm>

namespace keel::detail::sim {
namespace {

bool is_unhandled(const Message& message) {
  return message.active && message.tag == Mail::unknown_handler;
}

// Whether the receiver has closed by force what may be the other side of the sender's endpoint.
bool may_have_dropped(const Actor& receiver, const Tie& senders) {
  return std::ranges::any_of(receiver.ties, [&](const auto& entry) {
    const Tie& tie = entry.second;
    return tie.forced_turn != 0 && (tie.twin == nullptr || tie.twin == &senders) &&
           (tie.far_host == senders.owner->host() || !tie.is_far_host_known);
  });
}

// Whether `later` was taken in the name of a `Peer` that stands for the sender of both.
bool is_from_same_peer(const Message& earlier, const Message& later) {
  return later.taken_by.source.peer() != Peer::none && earlier.send->actor == later.send->actor &&
         earlier.arrived_on->owner == later.arrived_on->owner &&
         !earlier.send->addressee.tie->is_to_listener && !earlier.arrived_on->is_to_listener;
}

}  // namespace

Message& Mail::compose(Actor& actor, const Addressee& addressee, std::string_view kind) {
  Random& random = run_.random();
  Message& message = messages_.emplace_back();
  message.number = messages_.size();
  message.length = run_.pick_size();
  if (random.chance(0.3)) message.options.immediate = random.next();
  message.options.synchronous = random.chance(0.15);
  message.options.deadline = run_.pick_deadline();

  message.send = &run_.ledger().open(actor, kind, addressee);
  message.send->deadline = message.options.deadline;
  message.send->buffer = Buffer(message.length, random);
  message.send->buffer.fill(message.number);
  message.send->on_end = [this, &message](const Operation& send) {
    run_.check(send.buffer.holds(message.number, message.length), send, "changed its buffer");
  };
  return message;
}

Message* Mail::identify(Actor& receiver, std::uint64_t number, const Envelope& envelope) {
  if (number == 0 || number > messages_.size()) {
    run_.fail(fmt::format("{} got a message that nobody sent", host_name(receiver.host())));
    return nullptr;
  }
  Message& message = messages_[number - 1];
  const Operation& send = *message.send;
  run_.check(envelope.tag == message.tag && envelope.length == message.length &&
                 envelope.immediate == message.options.immediate,
             send, "arrived with another tag, length or immediate");
  Tie* from = send.addressee.tie;
  if (!run_.check(from != nullptr, send, "arrived, but had no endpoint")) return nullptr;

  Tie& to = receiver.tie(envelope.source, send.actor->host());
  const auto fits = [](const Tie& tie, const Tie& other) {
    return tie.far_host == other.owner->host() && (tie.twin == nullptr || tie.twin == &other) &&
           (tie.far_actor == nullptr || tie.far_actor == other.owner);
  };
  run_.check(fits(*from, to) && fits(to, *from), send, "arrived at the wrong worker or endpoint");
  from->twin = message.arrived_on = &to;
  from->far_actor = &receiver;
  to.twin = from;
  to.far_actor = send.actor;
  return &message;
}

void Mail::take(Message& message, std::uint64_t turn, const Match& match) {
  run_.check(message.taken_turn == 0, *message.send, "arrived twice");
  message.taken_turn = turn;
  message.taken_by = match;
}

void Mail::deliver(Message& message, const Operation& receive) {
  const std::size_t room = receive.buffer.size();
  message.fate = receive.outcome.status;
  run_.check((message.fate == Status::truncated) == (message.length > room), receive,
             "is wrong about truncation");
  run_.check(receive.buffer.holds(message.number, std::min(message.length, room)), receive,
             "holds the wrong bytes");
}

void Mail::note_unreported(const Operation& receive, const Match& match) {
  unreported_.emplace_back(&receive, match);
}

void Mail::hold(Actor& actor, Claim claim, Message& message) {
  message.claimed = true;
  held_.push_back({&actor, claim, &message});
}

void Mail::settle_claim(Actor& actor) {
  const auto found = std::find_if(held_.rbegin(), held_.rend(),
                                  [&](const Held& held) { return held.actor == &actor; });
  if (found == held_.rend()) return;
  const Held held = *found;
  held_.erase(std::next(found).base());
  Message& message = *held.message;
  message.claimed = false;

  if (const Result<ConstBytes> payload = actor.worker().payload(held.claim)) {
    run_.check(payload->size() == message.length && is_content(payload.value(), message.number),
               *message.send, "was kept with the wrong bytes");
  }
  if (run_.random().chance(0.75)) return receive_claim(held);
  run_.count_operation();
  run_.note(actor, "discard", *message.send);
  run_.check(actor.call([&](Worker& worker) { return worker.discard(held.claim); }) == Status::ok,
             *message.send, "could not be discarded");
  if (!message.delivered()) message.fate = Status::declined;
}

void Mail::receive_claim(const Held& held) {
  Message& message = *held.message;
  Operation& receive =
      run_.ledger().open(*held.actor, "receive of a claim", {.tie = message.arrived_on});
  receive.deadline = run_.pick_deadline();
  const std::size_t room = run_.random().chance(0.8) ? message.length : run_.pick_size();
  receive.buffer = Buffer(room, run_.random());
  receive.on_end = [this, &message](const Operation& ended) {
    const Status status = ended.outcome.status;
    if (status != Status::ok && status != Status::truncated) return;
    identify(*ended.actor, message.number, ended.outcome.message);
    deliver(message, ended);
  };
  run_.ledger().follow(receive, receive.buffer.lend<std::byte>([&](const MutableBuffers& buffer) {
    return held.actor->call(
        [&](Worker& worker) { return worker.receive(held.claim, buffer, receive.deadline); });
  }));
}

std::vector<Action> Mail::actions() {
  return {{6, [this](Actor& actor) { settle_claim(actor); }}};
}

void Mail::check_waiting() {
  for (std::size_t index = audited_; index < messages_.size(); ++index) {
    const Message& message = messages_[index];
    const Operation& send = *message.send;
    if (!send.pending() || message.claimed) continue;
    run_.check(!send.withdrawal_asked(run_.now()), send, "was cancelled, and still waits");
    run_.check(!message.active && message.taken_turn == 0, send, "was taken, and still waits");
  }
}

void Mail::drain(Actor& actor) {
  for (std::size_t count = held_.size(); count > 0; --count) settle_claim(actor);
}

void Mail::audit() {
  for (; audited_ < messages_.size(); ++audited_) {
    const Message& message = messages_[audited_];
    check_agreement(message);
    if (message.taken_turn == 0) continue;
    const std::uint64_t forced_turn = message.arrived_on->forced_turn;
    run_.check(forced_turn == 0 || message.taken_turn < forced_turn, *message.send,
               "was still there after a forced close of its endpoint");
    for (std::size_t earlier = 0; earlier < audited_; ++earlier) {
      check_order(messages_[earlier], message);
    }
  }
  check_closes_with_no_handler();
}

void Mail::check_agreement(const Message& message) {
  const Operation& send = *message.send;
  const Status status = send.outcome.status;
  if (status == Status::outcome_unknown) return;
  if (status != Status::ok && status != Status::truncated) {
    run_.check(!message.delivered(), send,
               fmt::format("ended with {}, and was delivered", to_string(status)));
    run_.check(status != Status::declined || message.fate == status, send,
               "ended with declined, but nobody declined it");
    run_.check(status != Status::no_handler || is_unhandled(message), send,
               "found no handler, but had one");
    return;
  }
  const Tie* tie = send.addressee.tie;
  if (!run_.check(tie != nullptr, send, "was sent on no endpoint")) return;
  const bool too_long = message.length > run_.plan().options.network.eager_limit_bytes &&
                        tie->far_host != send.actor->host();
  if (message.options.synchronous || too_long || status == Status::truncated) {
    run_.check(message.fate == status, send, "was a rendezvous, and its receive disagrees");
  }
  check_close(message);
}

// What a graceful close has said about a message whose send succeeded.
void Mail::check_close(const Message& message) {
  const Operation& send = *message.send;
  const Tie& tie = *send.addressee.tie;
  if (!tie.closed_in_order) return;
  if (is_unhandled(message)) {
    run_.check(tie.close_status != Status::ok, send, "had no handler, and the close said ok");
    return;
  }
  // One that has died since may have had the message without looking at it.
  const Actor& receiver = tie.far_actor != nullptr ? *tie.far_actor : run_.actor_on(tie.far_host);
  const bool survived = receiver.alive() && (tie.far_actor != nullptr || receiver.first_on_host);
  run_.check(!survived || message.taken_turn != 0 || may_have_dropped(receiver, tie), send,
             "never arrived, though its endpoint closed in good order");
}

void Mail::check_closes_with_no_handler() {
  for (const Actor& actor : run_.actors()) {
    for (const auto& entry : actor.ties) {
      const Tie& tie = entry.second;
      const auto explains = [&](const Message& message) {
        return message.send->addressee.tie == &tie && is_unhandled(message);
      };
      if (tie.close_status != Status::no_handler || std::ranges::any_of(messages_, explains))
        continue;
      run_.fail(fmt::format("a close of {} ended with no_handler, but every message had one",
                            host_name(actor.host())));
    }
  }
}

// Whatever took `later` would have taken `earlier`, had that still been there.
void Mail::check_order(const Message& earlier, const Message& later) {
  if (earlier.active != later.active || !accepts(later.taken_by, earlier.tag)) return;
  const bool is_same_endpoint = earlier.send->addressee.tie == later.send->addressee.tie;
  if (earlier.taken_turn != 0) {
    if (!is_same_endpoint && !is_from_same_peer(earlier, later)) return;
    if (earlier.taken_turn < later.taken_turn) return;
    run_.fail(fmt::format("{} overtook {}{}", later.send->name(), earlier.send->name(),
                          is_same_endpoint ? "" : ", on an earlier endpoint to the same peer"));
  } else if (is_same_endpoint && !is_unhandled(earlier)) {
    run_.check(may_be_skipped(earlier, later), *earlier.send,
               "was skipped: a later message arrived, and no receive got an error in its place");
  }
}

// Nothing has taken `earlier`, so it must never have been there, or its sender took it back.
bool Mail::may_be_skipped(const Message& earlier, const Message& later) const {
  const Operation& send = *earlier.send;
  const auto may_have_taken_it = [&](const auto& unreported) {
    const auto& [receive, match] = unreported;
    return receive->actor == later.arrived_on->owner && receive->posted_turn < later.taken_turn &&
           accepts(match, earlier.tag);
  };
  if (std::ranges::any_of(unreported_, may_have_taken_it)) return true;
  if (send.outcome.status == Status::ok) return false;
  return !later.delivered() || !send.request.pending() || send.withdrawal_asked(send.ended_at);
}

}  // namespace keel::detail::sim
