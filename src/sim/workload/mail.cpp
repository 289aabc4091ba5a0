// Records what each side of a message was told, and compares the two.
#include "sim/workload/mail.hpp"

#include <algorithm>

namespace keel::detail::sim {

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
  run_.check(actor.worker().discard(held.claim) == Status::ok, *message.send,
             "could not be discarded");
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
    return held.actor->worker().receive(held.claim, buffer, receive.deadline);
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
    for (std::size_t earlier = 0; earlier < audited_; ++earlier) {
      check_order(messages_[earlier], message);
    }
  }
}

void Mail::check_agreement(const Message& message) {
  const Operation& send = *message.send;
  const Status status = send.outcome.status;
  const bool unhandled = message.active && message.tag == unknown_handler;
  if (status == Status::outcome_unknown) return;
  if (status != Status::ok && status != Status::truncated) {
    run_.check(!message.delivered(), send,
               fmt::format("ended with {}, and was delivered", to_string(status)));
    run_.check(status != Status::declined || message.fate == status, send,
               "ended with declined, but nobody declined it");
    run_.check(status != Status::no_handler || unhandled, send, "found no handler, but had one");
    return;
  }
  const Tie* tie = send.addressee.tie;
  if (!run_.check(tie != nullptr, send, "was sent on no endpoint")) return;
  const bool too_long = message.length > run_.plan().options.network.eager_limit_bytes &&
                        tie->far_host != send.actor->host();
  if (message.options.synchronous || too_long || status == Status::truncated) {
    run_.check(message.fate == status, send, "was a rendezvous, and its receive disagrees");
  }
  // One that has died since may have had the message without looking at it.
  const Actor& receiver =
      tie->far_actor != nullptr ? *tie->far_actor : run_.actor_on(tie->far_host);
  const bool survived = receiver.alive() && (tie->far_actor != nullptr || receiver.first_on_host);
  run_.check(!tie->closed_in_order || !survived || unhandled || message.taken_turn != 0, send,
             "never arrived, though its endpoint closed in good order");
}

// Whatever took `later` would have taken `earlier`, had that still been there.
void Mail::check_order(const Message& earlier, const Message& later) {
  if (earlier.send->addressee.tie != later.send->addressee.tie || earlier.active != later.active ||
      !accepts(later.taken_by, earlier.tag)) {
    return;
  }
  if (earlier.taken_turn != 0) {
    run_.check(earlier.taken_turn < later.taken_turn, *later.send, "overtook an earlier message");
  } else if (!earlier.active || earlier.tag != unknown_handler) {
    run_.check(earlier.send->outcome.status != Status::ok, *earlier.send,
               "was lost, though a later message arrived");
  }
}

}  // namespace keel::detail::sim
