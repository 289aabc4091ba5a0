// The workload of active messages: handled at once, kept, declined, or sent to no handler.
#include "sim/workload/message_tracker.hpp"

namespace keel::detail::sim {
namespace {

constexpr HandlerId handlers = 2;

// A header holds the message's number, followed by some bytes of its pattern.
using Number = std::uint32_t;

class ActiveWorkload final : public Workload {
 public:
  ActiveWorkload(Run& run, MessageTracker& messages) : Workload(run), messages_(messages) {}

  std::vector<Action> actions() override {
    return {{12,
             [this](Actor& actor) {
               if (const auto dest = run_.pick_target(actor)) send(actor, *dest);
             }},
            {1, [this](Actor& actor) { pause_or_resume(actor); }}};
  }

  void set_up(Actor& actor) override {
    for (HandlerId id = 0; id < handlers; ++id) {
      actor.worker().on_active(id,
                               [this, &actor](const ActiveMessage& got) { handle(actor, got); });
    }
  }

 private:
  // A round has too few messages to use a window up, so a pause must change nothing. For one that
  // stops its sender, see `check_back_pressure`.
  void pause_or_resume(Actor& actor) {
    const std::optional<TargetRef> dest = run_.pick_target(actor);
    if (!dest || dest->ep == nullptr) return;
    const bool pauses = run_.random().chance(0.6);
    run_.count_operation();
    run_.note(actor, pauses ? "pause_active" : "resume_active");
    (void)actor.call([&](Worker& worker) {
      return pauses ? worker.pause_active(dest->target) : worker.resume_active(dest->target);
    });
  }

  void send(Actor& actor, const TargetRef& dest) {
    Random& random = run_.random();
    Message& message = messages_.create(actor, dest, "active send");
    const auto id = random.chance(0.1) ? MessageTracker::unknown_handler
                                       : static_cast<HandlerId>(random.below(handlers));
    message.active = true;
    message.tag = id;
    message.header_bytes = sizeof(Number) + random.below(20);

    Bytes header(message.header_bytes);
    for (std::size_t offset = 0; offset < header.size(); ++offset) {
      header[offset] = content(message.number, offset);
    }
    const auto number = static_cast<Number>(message.number);
    std::memcpy(header.data(), &number, sizeof number);

    run_.requests().post(*message.send, [&](Worker& worker, const ConstBuffers& data) {
      return worker.send_active(dest.target, id, header, data, message.options);
    });
  }

  void handle(Actor& actor, const ActiveMessage& got) {
    const HeapScope exempt(nullptr);
    Reader header(got.header);
    Number number = 0;
    Message* message = messages_.identify(actor, header.read(number) ? number : 0, got.message);
    if (message == nullptr) return;
    messages_.take(*message, run_.tick());
    run_.note(actor, "handler", message->send->name());
    // The header and the payload must stay valid, whatever the handler calls first.
    run_.react(actor);

    run_.check(message->active && got.header.size() == message->header_bytes &&
                   is_content(header.rest(), number, sizeof number),
               *message->send, "arrived with the wrong header");
    run_.check(got.payload.size() == (got.rendezvous ? 0 : message->length) &&
                   is_content(got.payload, number),
               *message->send, "arrived with the wrong payload");
    message->receive_status = got.rendezvous ? Status::declined : Status::ok;
    if (!actor.alive()) return;

    Random& random = run_.random();
    if (random.chance(got.rendezvous ? 0.85 : 0.3)) keep(actor, got, *message);
    if (run_.is_posting() && random.chance(0.15)) {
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
    if (got.rendezvous) message.receive_status = Status::pending;
    messages_.add_claim(actor, claim.value(), message);
    if (run_.random().chance(0.5)) messages_.resolve_claim(actor);
  }

  MessageTracker& messages_;
};

}  // namespace

void add_active(Run& run, MessageTracker& messages) {
  run.add(std::make_unique<ActiveWorkload>(run, messages));
}

}  // namespace keel::detail::sim
