// The family of tagged messages: send, receive, probe and claim.
#include "sim/workload/mail.hpp"

namespace keel::detail::sim {
namespace {

// A tag is a message's number above two bits, which are all that receives look at.
constexpr unsigned class_bits = 2;
constexpr Tag classes = 1 << class_bits;

class Tags final : public Family {
 public:
  Tags(Run& run, Mail& mail) : run_(run), mail_(mail) {}

  std::vector<Action> actions() override {
    return {{24, [this](Actor& actor) { send(actor); }},
            {18, [this](Actor& actor) { receive(actor); }},
            {5, [this](Actor& actor) { probe_and_claim(actor, pick_filter(actor)); }}};
  }

  void check_waiting() override {
    for (const Receive& each : receives_) {
      const Operation& receive = *each.operation;
      if (!receive.pending()) continue;
      run_.check(!receive.withdrawal_asked(run_.now()), receive, "was cancelled, and still waits");
      const auto found = receive.actor->worker().probe(each.match);
      // A peer's entry may stand for a newer endpoint than it did for the receive.
      run_.check(!found || !found.value() || receive.addressee.contact != nullptr, receive,
                 "waits beside a message that it matches");
    }
  }

  void drain(Actor& actor) override {
    // By now, one peer's messages may have piled up on several endpoints.
    for (const Contact& contact : actor.contacts) {
      if (!contact.actor->alive()) continue;
      const Filter filter{{.mask = 0, .source = contact.peer},
                          {contact.peer, nullptr, contact.actor}};
      while (probe_and_claim(actor, filter)) mail_.settle_claim(actor);
    }
    while (probe_and_claim(actor, {{.mask = 0}, {}})) mail_.settle_claim(actor);
  }

  void withdraw() override {
    for (const Receive& each : receives_) {
      if (each.operation->pending()) run_.ledger().cancel(*each.operation);
    }
  }

  void audit() override {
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
    Addressee source;
  };
  struct Receive {
    Operation* operation;
    Match match;
    const Message* message = nullptr;
  };

  Filter pick_filter(Actor& actor) {
    Random& random = run_.random();
    const Addressee source =
        random.chance(0.5) ? run_.pick_addressee(actor).value_or(Addressee{}) : Addressee{};
    return {{random.below(classes), random.below(classes), source.target}, source};
  }

  void send(Actor& actor) {
    const std::optional<Addressee> addressee = run_.pick_addressee(actor);
    if (!addressee) return;
    Message& message = mail_.compose(actor, *addressee, "send");
    message.tag = message.number << class_bits | run_.random().below(classes);
    Operation& send = *message.send;
    run_.ledger().follow(send, send.buffer.lend<const std::byte>([&](const ConstBuffers& data) {
      return actor.call([&](Worker& worker) {
        return worker.send(addressee->target, message.tag, data, message.options);
      });
    }));
  }

  void receive(Actor& actor) {
    const Filter filter = pick_filter(actor);
    Operation& operation = run_.ledger().open(actor, "receive", filter.source);
    Receive& receive = receives_.emplace_back(Receive{&operation, filter.match});
    const std::size_t ample = run_.plan().options.network.eager_limit_bytes + 200;
    const std::size_t room = run_.random().chance(0.7) ? ample : run_.pick_size();
    operation.buffer = Buffer(room, run_.random());
    operation.deadline = run_.pick_deadline();
    operation.may_change_endpoint = filter.source.contact != nullptr;
    operation.on_end = [this, &receive](const Operation&) { on_received(receive); };
    run_.ledger().follow(operation,
                         operation.buffer.lend<std::byte>([&](const MutableBuffers& buffer) {
                           return actor.call([&](Worker& worker) {
                             return worker.receive(filter.match, buffer, operation.deadline);
                           });
                         }));
  }

  void on_received(Receive& receive) {
    const Operation& operation = *receive.operation;
    const Completion& outcome = operation.outcome;
    if (outcome.status == Status::cancelled) {
      run_.check(operation.buffer.holds(0, 0), operation, "was cancelled, but has written");
    }
    if (operation.unreported) return mail_.note_unreported(operation, receive.match);
    // A receive that fails in place of a message has that message's envelope.
    const bool is_delivered = outcome.status == Status::ok || outcome.status == Status::truncated;
    if (!is_delivered && outcome.message.source == Endpoint::none) return;
    Message* message = identify(*operation.actor, receive.match, outcome.message);
    if (message == nullptr) return;
    receive.message = message;
    mail_.take(*message, operation.posted_turn, receive.match);
    if (is_delivered) mail_.deliver(*message, operation);
  }

  bool probe_and_claim(Actor& actor, Filter filter) {
    run_.count_operation();
    const auto probed = actor.call([&](Worker& worker) { return worker.probe(filter.match); });
    const auto claimed = actor.call([&](Worker& worker) { return worker.claim(filter.match); });
    filter.source.resolve(actor);
    const bool found = claimed && claimed.value();
    if (found != (probed && probed.value()) ||
        (found && probed.value()->tag != claimed.value()->message.tag)) {
      run_.fail(fmt::format("a probe and a claim of {} disagree", host_name(actor.host())));
    }
    Message* message = found ? identify(actor, filter.match, claimed.value()->message) : nullptr;
    if (message == nullptr) return false;
    run_.note(actor, "claim", *message->send);
    mail_.take(*message, run_.turn(), filter.match);
    mail_.hold(actor, claimed.value()->claim, *message);
    return true;
  }

  Message* identify(Actor& actor, const Match& match, const Envelope& envelope) {
    Message* message = mail_.identify(actor, envelope.tag >> class_bits, envelope);
    if (message == nullptr) return nullptr;
    const Target source = match.source;
    const bool from_source = source.is_any() || source.endpoint() == envelope.source ||
                             is_contact(actor, source.peer(), *message->send->actor);
    run_.check(!message->active && accepts(match, envelope.tag) && from_source, *message->send,
               "was taken by a receive that does not match it");
    return message;
  }

  static bool is_contact(const Actor& actor, Peer peer, const Actor& sender) {
    return std::any_of(actor.contacts.begin(), actor.contacts.end(), [&](const Contact& contact) {
      return contact.peer == peer && contact.actor == &sender;
    });
  }

  // A receive that was cancelled had not matched until then.
  static bool was_passed_over(const Receive& earlier, const Receive& later) {
    const Operation& operation = *earlier.operation;
    const Target source = earlier.match.source;
    return operation.actor == later.operation->actor &&
           operation.outcome.status == Status::cancelled &&
           operation.cancelled_turn > later.operation->ended_turn &&
           accepts(earlier.match, later.message->tag) &&
           (source.is_any() || source.endpoint() == later.message->arrived_on->endpoint);
  }

  Run& run_;
  Mail& mail_;
  std::deque<Receive> receives_;
};

}  // namespace

std::unique_ptr<Family> make_tags(Run& run, Mail& mail) {
  return std::make_unique<Tags>(run, mail);
}

}  // namespace keel::detail::sim
