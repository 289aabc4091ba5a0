// The family of active messages: handled at once, kept, declined, or sent to no handler.
#include "sim/workload/mail.hpp"

namespace keel::detail::sim {
namespace {

constexpr HandlerId handlers = 2;

// A header is the message's number, and then some of its content.
using Number = std::uint32_t;

class Active final : public Family {
 public:
  Active(Run& run, Mail& mail) : run_(run), mail_(mail) {}

  std::vector<Action> actions() override {
    return {{12, [this](Actor& actor) {
               if (const auto addressee = run_.pick_addressee(actor)) send(actor, *addressee);
             }}};
  }

  void equip(Actor& actor) override {
    for (HandlerId id = 0; id < handlers; ++id) {
      actor.worker().on_active(id,
                               [this, &actor](const ActiveMessage& got) { handle(actor, got); });
    }
  }

 private:
  void send(Actor& actor, const Addressee& addressee) {
    Random& random = run_.random();
    Message& message = mail_.compose(actor, addressee, "active send");
    const auto id =
        random.chance(0.1) ? Mail::unknown_handler : static_cast<HandlerId>(random.below(handlers));
    message.active = true;
    message.tag = id;
    message.header_bytes = sizeof(Number) + random.below(20);

    Bytes header(message.header_bytes);
    for (std::size_t offset = 0; offset < header.size(); ++offset) {
      header[offset] = content(message.number, offset);
    }
    const auto number = static_cast<Number>(message.number);
    std::memcpy(header.data(), &number, sizeof number);

    Operation& send = *message.send;
    run_.ledger().follow(send, send.buffer.lend<const std::byte>([&](const ConstBuffers& data) {
      return actor.call([&](Worker& worker) {
        return worker.send_active(addressee.target, id, header, data, message.options);
      });
    }));
  }

  void handle(Actor& actor, const ActiveMessage& got) {
    const HeapScope exempt(nullptr);
    Reader header(got.header);
    Number number = 0;
    Message* message = mail_.identify(actor, header.read(number) ? number : 0, got.message);
    if (message == nullptr) return;
    mail_.take(*message, run_.turn());
    run_.note(actor, "handler", *message->send);
    // Whatever the handler does first, its spans must stay valid.
    run_.react(actor);

    run_.check(message->active && got.header.size() == message->header_bytes &&
                   is_content(header.rest(), number, sizeof number),
               *message->send, "arrived with the wrong header");
    run_.check(got.payload.size() == (got.rendezvous ? 0 : message->length) &&
                   is_content(got.payload, number),
               *message->send, "arrived with the wrong payload");
    message->fate = got.rendezvous ? Status::declined : Status::ok;
    if (!actor.alive()) return;

    Random& random = run_.random();
    if (random.chance(got.rendezvous ? 0.85 : 0.3)) keep(actor, got, *message);
    if (run_.playing() && random.chance(0.15)) {
      send(actor, {got.message.source, message->arrived_on});
    }
  }

  void keep(Actor& actor, const ActiveMessage& got, Message& message) {
    const Result<Claim> claim = actor.call([&](Worker& worker) { return worker.keep(got); });
    // The handler may have ended the endpoint, by closing it or by running out of memory.
    const bool may_have_ended =
        message.arrived_on->close_asked() || (got.rendezvous && actor.failed_allocations() != 0);
    run_.check(claim || may_have_ended, *message.send, "could not be kept");
    if (!claim) return;
    if (got.rendezvous) message.fate = Status::pending;
    mail_.hold(actor, claim.value(), message);
    if (run_.random().chance(0.5)) mail_.settle_claim(actor);
  }

  Run& run_;
  Mail& mail_;
};

}  // namespace

std::unique_ptr<Family> make_active(Run& run, Mail& mail) {
  return std::make_unique<Active>(run, mail);
}

}  // namespace keel::detail::sim
