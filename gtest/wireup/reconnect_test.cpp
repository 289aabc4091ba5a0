// A newer endpoint to a worker never overtakes an older one. It ends an older one that the peer has
// abandoned.
#include "core/fixture.hpp"
#include "wireup/pair.hpp"

namespace keel::detail::scripted {
namespace {

class Reconnect : public testing::Test {
 protected:
  static constexpr std::chrono::milliseconds tick{250};

  Party request(std::uint64_t epoch, KeptEpochs kept = {}) {
    Party party = Party::arriving(rig, rig.platform->tcp.workers_acceptor);
    party.greet(other.incarnation, rig.identity.incarnation);
    ConnectRequest packet{.epoch = epoch, .budget_bytes = ample_budget_bytes, .kept = kept};
    packet.proof = party.transcript.proof(rig.identity.secret, packet, {});
    party.say(packet);
    return party;
  }
  /// An open endpoint whose epoch at the peer is 1.
  Party open(bool is_dialed_here) {
    if (is_dialed_here) return Party::connected(rig, 1);
    Party party = request(1);
    (void)party.hear<Accept>();
    party.endpoint = rig.worker.info(peer)->endpoint;
    return party;
  }
  /// Both sides have sent CLOSE, but the endpoint stays until the peer has received `stuck`.
  Party linger() {
    Party party = open(true);
    stuck = rig.worker.send(peer, 1, payload);
    (void)rig.worker.close(peer);
    party.say(Control{.type = PacketType::close});
    return party;
  }
  void pass_ticks(int count) {
    for (; count > 0; --count) rig.pass(tick);
  }
  Tag next_tag() { return rig.worker.test(rig.worker.receive({.mask = 0}, {})).message.tag; }

  Bytes payload = pattern(large_bytes);
  Rig rig;
  Identity other = identity_of(1);
  Peer peer = rig.worker.insert(address_of(other)).value();
  Request stuck;
};

TEST_F(Reconnect, ADialWaitsForThePeersCloseButNotForItsReceives) {
  Party older = open(true);
  const Request large = rig.worker.send(peer, 1, payload);
  (void)rig.worker.close(peer);
  (void)rig.worker.send(peer, 2, {});
  rig.pass(std::chrono::hours(1));
  ASSERT_EQ(rig.platform->tcp.dialed.size(), 1U);
  older.say(Control{.type = PacketType::close});
  ASSERT_EQ(rig.platform->tcp.dialed.size(), 2U);
  Party newer(rig, rig.platform->tcp.dialed[1]);
  newer.challenge(other.incarnation);
  const auto asked = newer.hear<ConnectRequest>();
  EXPECT_EQ(asked.kept.oldest, asked.epoch - 1);
  EXPECT_EQ(asked.kept.newest, asked.epoch - 1);
  EXPECT_EQ(rig.worker.test(large).status, Status::pending);
}

TEST_F(Reconnect, ADialGoesAheadOnceTheOlderEndpointHasFailed) {
  Party older = open(true);
  (void)rig.worker.close(peer);
  (void)rig.worker.send(peer, 2, {});
  older.fail();
  EXPECT_EQ(rig.platform->tcp.dialed.size(), 2U);
}

TEST_F(Reconnect, ARequestWaitsWithoutLimitForAnOlderEndpointThatThePeerKeeps) {
  Party older = open(false);
  Party newer = request(2, {1, 1});
  for (int hour = 0; hour < 8; ++hour) rig.pass(std::chrono::hours(1));
  EXPECT_EQ(newer.unheard(), Types{});
  EXPECT_FALSE(older.wire->closed);
  older.say(Control{.type = PacketType::close});
  const auto accepted = newer.hear<Accept>();
  EXPECT_EQ(accepted.kept.newest, accepted.epoch - 1);
  EXPECT_EQ(rig.count("endpoints_failed"), 0U);
}

class GivenUp : public Reconnect, public testing::WithParamInterface<bool> {};
INSTANTIATE_TEST_SUITE_P(DialedHere, GivenUp, testing::Bool());

TEST_P(GivenUp, AnEndpointDeliversWhatHasArrivedAndThenFails) {
  Party older = open(GetParam());
  const Request send = rig.worker.send(peer, 1, payload);
  Party newer = request(2);
  // However long this worker computes between two reads, it reads the old lane to its end.
  for (Tag tag = 1; tag <= 10; ++tag) {
    rig.pass(std::chrono::minutes(5));
    older.say(head_of(PacketType::eager_tag, tag));
    EXPECT_EQ(newer.unheard(), Types{});
  }
  pass_ticks(4);
  EXPECT_EQ(rig.worker.test(send).cause, Status::peer_failed);
  ASSERT_EQ(rig.disconnects.size(), 1U);
  EXPECT_TRUE(test::is_error(rig.disconnects[0].error, Status::peer_failed, "connected anew"));
  ASSERT_EQ(newer.hear<Accept>().kept.newest, 0U);
  newer.say(head_of(PacketType::eager_tag, 11));
  for (Tag tag = 1; tag <= 11; ++tag) EXPECT_EQ(next_tag(), tag);
  EXPECT_EQ(rig.worker.send(peer, 1, {}).status(), Status::ok);
  EXPECT_EQ(newer.unheard().back(), PacketType::eager_tag);
}

TEST_P(GivenUp, ALaneThatFailsByItselfCostsNoWait) {
  Party older = open(GetParam());
  const Party newer = request(2);
  older.fail();
  EXPECT_EQ(newer.unheard(), Types{PacketType::accept});
}

TEST_F(Reconnect, AnAcceptEndsALingeringEndpointThatThePeerHasGivenUp) {
  const Party older = linger();
  Party newer = Party::dialed(rig, other);
  newer.challenge(other.incarnation);
  newer.say(newer.make_accept(other.secret, 2));
  pass_ticks(4);
  EXPECT_EQ(rig.worker.test(stuck).status, Status::outcome_unknown);
  EXPECT_TRUE(older.wire->closed);
  EXPECT_TRUE(newer.exchanges_messages());
}

TEST_F(Reconnect, ALingeringEndpointThatThePeerKeepsStays) {
  Party older = linger();
  EXPECT_EQ(request(2, {1, 1}).unheard(), Types{PacketType::accept});
  pass_ticks(100);
  older.say(fin_of(stuck.id()));
  EXPECT_EQ(rig.worker.test(stuck).status, Status::ok);
}

TEST_F(Reconnect, AnOrderlyCloseWhoseLastPacketIsOvertakenStillEndsWell) {
  Party older = open(true);
  const Request close = rig.worker.close(peer);
  older.say(Control{.type = PacketType::close});
  EXPECT_EQ(request(2).unheard(), Types{PacketType::accept});
  pass_ticks(20);
  older.say(Control{.type = PacketType::close_ack});
  EXPECT_EQ(rig.worker.test(close).status, Status::ok);
}

TEST_F(Reconnect, OnlyAWorkersLatestRequestWaits) {
  Party older = open(false);
  Party abandoned = request(3, {1, 1});
  const Party latest = request(4, {1, 1});
  EXPECT_EQ(abandoned.hear<Refuse>().reason, Refusal::duplicate);
  EXPECT_EQ(request(2, {1, 1}).hear<Refuse>().reason, Refusal::duplicate);
  older.fail();
  EXPECT_EQ(latest.unheard(), Types{PacketType::accept});
}

// An endpoint fails with a message and a put in flight, and the other worker connects again.
class Replaced : public Reconnect {
 protected:
  Replaced() {
    EXPECT_EQ(rig.worker.send(peer, 1, {}).status(), Status::ok);
    EXPECT_EQ(rig.worker.put(peer, key_of(other), 0, {payload.data(), 8}).status(), Status::ok);
  }
  Status close_in_order(Party& party, Target target) {
    const Request close = rig.worker.close(target);
    party.say(Control{.type = PacketType::close});
    party.say(Control{.type = PacketType::close_ack});
    return rig.worker.test(close).status;
  }

  Party older = open(true);
};

TEST_F(Replaced, ThePeersNextFlushReportsTheLostPutOnce) {
  older.fail();
  const Party newer = request(2);
  const Completion flushed = rig.worker.test(rig.worker.flush(peer));
  EXPECT_EQ(flushed.status, Status::outcome_unknown);
  EXPECT_EQ(flushed.cause, Status::peer_failed);
  EXPECT_EQ(rig.worker.test(rig.worker.flush(peer)).status, Status::ok);
}

TEST_F(Replaced, ThatHoldsIfTheOlderEndpointWasClosingAndFailsLater) {
  older.say(Control{.type = PacketType::close});
  const Party newer = request(2);
  const Request flush = rig.worker.flush(peer);
  pass_ticks(100);
  EXPECT_NE(rig.worker.test(flush).status, Status::ok);
  EXPECT_EQ(newer.unheard(), Types{PacketType::accept});
}

TEST_F(Replaced, ThePeersNextGracefulCloseGivesTheCauseOnce) {
  Party newer = request(2);
  pass_ticks(4);
  EXPECT_EQ(close_in_order(newer, peer), Status::peer_failed);
  Party third = request(3);
  EXPECT_EQ(close_in_order(third, peer), Status::ok);
}

TEST_F(Replaced, AFailureThatHasBeenClosedIsNotReportedAgain) {
  older.fail();
  EXPECT_EQ(rig.worker.test(rig.worker.close(older.endpoint)).status, Status::peer_failed);
  Party newer = request(2);
  EXPECT_EQ(close_in_order(newer, peer), Status::ok);
}

class ReconnectOrder : public testing::TestWithParam<std::string> {};
INSTANTIATE_TEST_SUITE_P(Over, ReconnectOrder, testing::Values("shm", "tcp", "self"),
                         [](const auto& each) { return each.param; });

// Each batch is more than a lane takes at once, so its endpoint is still draining for a while.
TEST_P(ReconnectOrder, HoldsAcrossClosesThatAreNotAwaited) {
  constexpr Tag batches = 4;
  constexpr Tag batch_size = 2000;
  const bool is_self = GetParam() == "self";
  const Context context = test::local_context(is_self ? "shm" : GetParam());
  const Bytes data(512);
  Bytes buffer(data.size());
  Worker sender = context.create_worker().value();
  Worker second = context.create_worker().value();
  Worker& receiver = is_self ? sender : second;
  const Peer peer = sender.insert(receiver.address().value()).value();
  std::vector<Request> receives;
  std::vector<Request> closes;
  for (Tag tag = 0; tag < batches * batch_size; ++tag) {
    receives.push_back(receiver.receive({.mask = 0}, buffer));
    (void)sender.send(peer, tag, data);
    if ((tag + 1) % batch_size == 0) closes.push_back(sender.close(peer));
  }
  const auto finish = [&](Worker& worker, Request request) {
    Completion done;
    EXPECT_TRUE(test::repeat_until(
        [&] { sender.progress(), second.progress(); },
        [&] { return (done = worker.test(request)).status != Status::pending; }));
    return done;
  };
  for (Tag tag = 0; tag < receives.size(); ++tag) {
    const Completion done = finish(receiver, receives[tag]);
    ASSERT_EQ(done.status, Status::ok);
    ASSERT_EQ(done.message.tag, tag);
  }
  for (const Request close : closes) EXPECT_EQ(finish(sender, close).status, Status::ok);
}

}  // namespace
}  // namespace keel::detail::scripted
