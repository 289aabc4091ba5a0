// Runs the model's random plans on real workers, and compares every outcome.
#include <map>

#include "api/matching_model.hpp"
#include "support/scenario.hpp"

namespace keel::test {
namespace {

KEEL_SCENARIOS(MatchingModel, every_setup());

// An active message ends a sender's turn, since no receive can match it.
constexpr HandlerId end_of_turn = 1;

void run_sender(Role& me, const model::Plan& plan) {
  std::map<std::size_t, const Watched*> outcomes;
  std::map<std::size_t, Request> sends;
  for (const model::Turn& turn : plan.turns) {
    if (turn.rank == me.rank) {
      for (const auto [call, index] : turn.steps) {
        const model::Message& message = plan.messages[index];
        if (call == model::Call::cancel_send) {
          me.worker.cancel(sends.at(index));
          // Wait for a cancel that must win, so that its CANCEL arrives before the turn ends.
          if (message.outcome != Status::cancelled) continue;
          me.until([&, watched = outcomes.at(index)] { return watched->calls > 0; });
          continue;
        }
        sends[index] = me.worker.send(me.peer, message.tag, me.payload(message.size_bytes, index),
                                      {index, message.synchronous});
        outcomes[index] = &me.watch(sends[index]);
      }
      me.watch(me.worker.send_active(me.peer, end_of_turn, {}, {}));
    }
    me.barrier();
  }
  me.until([&] { return me.counter("requests") == 0; });
  ASSERT_EQ(me.counter("budget_fallbacks"), 0U) << "the model knows nothing of budgets";
  for (const auto& [index, watched] : outcomes) {
    ASSERT_EQ(watched->completion.status, plan.messages[index].outcome) << "message " << index;
  }
}

class ModelReceiver {
 public:
  ModelReceiver(Role& me, const model::Plan& plan) : me_(me), plan_(plan) {
    for (const Address& address : me.addresses) peers_.push_back(me.worker.insert(address).value());
  }

  void run() {
    bool turn_has_ended = false;
    me_.worker.on_active(end_of_turn, [&](const ActiveMessage&) { turn_has_ended = true; });
    for (const model::Turn& turn : plan_.turns) {
      if (turn.rank == model::receiver) {
        for (const model::Step& step : turn.steps) ASSERT_NO_FATAL_FAILURE(take(step));
      } else {
        me_.until([&] { return std::exchange(turn_has_ended, false); });
      }
      me_.barrier();
    }
    for (const auto& [index, incoming] : receives_) ASSERT_NO_FATAL_FAILURE(check(index, incoming));
    EXPECT_EQ(me_.counter("messages"), 0U);
  }

 private:
  // Queries alternate between naming their source by its `Peer` and by its endpoint.
  Match match_of(std::size_t index) {
    const model::Query& query = plan_.queries[index];
    Match match{query.tag, query.mask};
    if (query.sender) match.source = peers_[*query.sender];
    if (query.sender && index % 2 == 0) match.source = me_.worker.info(match.source)->endpoint;
    return match;
  }

  void take(const model::Step& step) {
    const model::Query& query = plan_.queries[step.index];
    const Match match = match_of(step.index);
    if (step.call == model::Call::receive) {
      receives_[step.index] = me_.post_receive(match, query.room_bytes);
    } else if (step.call == model::Call::cancel_receive) {
      me_.worker.cancel(receives_.at(step.index).request);
    } else if (step.call == model::Call::probe) {
      const Envelope probed = me_.worker.probe(match)->value_or(Envelope{});
      ASSERT_EQ(probed.immediate, query.found) << "probe " << step.index;
    } else {
      const ClaimedMessage claimed = me_.worker.claim(match)->value_or(ClaimedMessage{});
      ASSERT_EQ(claimed.message.immediate, query.found) << "claim " << step.index;
      if (!query.found) return;
      if (step.call == model::Call::discard) return void(me_.worker.discard(claimed.claim));
      receives_[step.index] = me_.post_receive(claimed.claim, query.room_bytes);
    }
  }

  void check(std::size_t index, const Incoming& incoming) {
    const model::Found found = plan_.queries[index].found;
    const Completion done = me_.finish(incoming.request);
    ASSERT_EQ(done.message.immediate, found) << "receive " << index;
    if (!found) {
      ASSERT_EQ(done.status, Status::cancelled);
      return;
    }
    const model::Message& message = plan_.messages[*found];
    const std::size_t kept_bytes = std::min(message.size_bytes, incoming.buffer.size());
    ASSERT_EQ(done.status, kept_bytes < message.size_bytes ? Status::truncated : Status::ok);
    ASSERT_EQ(std::tuple(done.message.peer, done.message.tag, done.message.length),
              std::tuple(peers_[message.sender], message.tag, message.size_bytes));
    ASSERT_TRUE(is_pattern(incoming.buffer.first(kept_bytes), *found));
  }

  Role& me_;
  const model::Plan& plan_;
  std::vector<Peer> peers_;
  std::map<std::size_t, Incoming> receives_;
};

// With --gtest_shuffle --gtest_repeat=N each repetition takes new seeds.
TEST_P(MatchingModel, EveryOutcomeIsTheModels) {
  set_eager_limit(model::eager_limit_bytes);
  const int base = GTEST_FLAG_GET(shuffle) ? testing::UnitTest::GetInstance()->random_seed() : 0;
  for (std::uint64_t seed = 3U * base; seed < 3U * base + 3 && !HasFailure(); ++seed) {
    const model::Plan plan = model::Planner(seed).write(24);
    EXPECT_GT(std::min(plan.deepest_posted, plan.deepest_unexpected), 200U);
    const Script sender = [&](Role& me) { run_sender(me, plan); };
    run({[&](Role& me) { ModelReceiver(me, plan).run(); }, sender, sender});
    EXPECT_FALSE(HasFailure()) << "the seed is " << seed;
  }
}

}  // namespace
}  // namespace keel::test
