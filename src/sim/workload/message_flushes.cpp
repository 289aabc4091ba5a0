// The workload of flushes that cover messages and byte streams.
#include "sim/workload/message_tracker.hpp"
#include "sim/workload/regions.hpp"
#include "sim/workload/streams.hpp"

namespace keel::detail::sim {
namespace {

class MessageFlushWorkload final : public Workload {
 public:
  MessageFlushWorkload(Run& run, MessageTracker& messages, StreamWorkload& streams,
                       RegionWorkload& regions)
      : Workload(run), messages_(messages), streams_(streams), regions_(regions) {}

  std::vector<Action> actions() override {
    return {{5, [this](Actor& actor) { flush(actor); }}};
  }

 private:
  struct Covered {
    std::vector<Message*> messages;
    std::vector<StreamWorkload::Send*> sends;
  };

  // A flush of all endpoints leaves those that are closing to their close.
  Covered covered_by(Actor& actor, const TargetRef& dest) {
    Covered covered;
    for (const auto& [endpoint, ep] : actor.endpoints) {
      if (!dest.target.is_any() && &ep != dest.ep) continue;
      const Result<EndpointInfo> info = actor.worker().info(endpoint);
      const bool is_live =
          info && (info->state == EndpointState::connecting || info->state == EndpointState::open);
      if (dest.target.is_any() && !is_live) continue;
      for (Message* each : messages_.sent_on(ep)) covered.messages.push_back(each);
      for (StreamWorkload::Send* each : streams_.sent_on(ep)) covered.sends.push_back(each);
    }
    return covered;
  }

  void flush(Actor& actor) {
    TargetRef dest =
        run_.random().chance(0.7) ? run_.pick_target(actor).value_or(TargetRef{}) : TargetRef{};
    dest.resolve(actor);
    const auto level = run_.random().pick({FlushMessages::sent, FlushMessages::arrived});
    Operation& flush = run_.requests().create(
        actor, level == FlushMessages::sent ? "flush until sent" : "flush until arrived", dest);
    flush.deadline = run_.pick_deadline();
    regions_.model().add_flush(flush);
    flush.on_end = [this, level, covered = covered_by(actor, dest)](const Operation& ended) {
      if (ended.outcome.status != Status::ok) return;
      note_sent(covered);
      if (level == FlushMessages::arrived) note_arrived(covered);
    };
    // No retry: `limit_reached` may be an earlier access's error, which is reported only once.
    run_.requests().track(flush, actor.try_call([&](Worker& worker) {
      return worker.flush(dest.target, flush.deadline, {level});
    }));
  }

  // A tagged message may have become a rendezvous for lack of credit, and then waits for a receive.
  void note_sent(const Covered& covered) {
    const auto note = [now = run_.now()](Operation& send) {
      send.flushed_at = std::min(send.flushed_at, now);
    };
    for (const StreamWorkload::Send* each : covered.sends) note(*each->operation);
    for (const Message* each : covered.messages) {
      if (each->active && !each->options.synchronous &&
          each->length <= run_.plan().options.network.eager_limit_bytes) {
        note(*each->send);
      }
    }
  }

  void note_arrived(const Covered& covered) {
    for (StreamWorkload::Send* each : covered.sends) each->has_arrived = true;
    for (Message* each : covered.messages) {
      const Actor* receiver = run_.surviving_peer(*each->send->dest.ep);
      if (receiver == nullptr || each->matched_by_tick != 0) continue;
      const auto found = receiver->worker().probe({.tag = each->tag});
      if (each->active || !found || !found.value()) each->matched_by_tick = run_.tick();
    }
  }

  MessageTracker& messages_;
  StreamWorkload& streams_;
  RegionWorkload& regions_;
};

}  // namespace

void add_message_flushes(Run& run, MessageTracker& messages, StreamWorkload& streams,
                         RegionWorkload& regions) {
  run.add(std::make_unique<MessageFlushWorkload>(run, messages, streams, regions));
}

}  // namespace keel::detail::sim
