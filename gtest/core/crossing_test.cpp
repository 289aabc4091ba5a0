// Two workers connect to each other at once.
#include <set>

#include "core/fixture.hpp"

namespace keel::detail::scripted {
namespace {

// Two real workers that have dialed each other. A lane's packets wait until the test moves them.
class Crossing {
 public:
  Crossing() {
    for (std::size_t side = 0; side < 2; ++side) {
      Rig& other = rigs_[1 - side];
      Party client = Party::dialed(rigs_[side], other.identity);
      endpoints_[side] = client.endpoint;
      sends_[side] = rigs_[side].worker.send(client.endpoint, side, {});
      ends_.push_back(client);
      ends_.push_back(Party::arriving(other, other.platform->tcp.workers_acceptor));
    }
  }

  /// The ends that have something for their opposite: a packet, or the news that they have closed.
  [[nodiscard]] std::vector<std::size_t> moves() const {
    std::vector<std::size_t> all;
    for (std::size_t end = 0; end < ends_.size(); ++end) {
      const Wire& wire = *ends_[end].wire;
      if (!ends_[end ^ 1].wire->closed && (wire.closed || !wire.frames.empty())) all.push_back(end);
    }
    return all;
  }
  void move(std::size_t end) {
    auto& frames = ends_[end].wire->frames;
    if (frames.empty()) return ends_[end ^ 1].fail();
    ends_[end ^ 1].say_frame(frames.front());
    frames.pop_front();
  }

  /// Returns the side whose lane has won.
  std::size_t expect_one_connection() {
    EXPECT_NE(ends_[0].wire->closed, ends_[2].wire->closed);
    for (std::size_t side = 0; side < 2; ++side) {
      Rig& rig = rigs_[side];
      EXPECT_EQ(rig.worker.test(sends_[side]).status, Status::ok);
      EXPECT_TRUE(rig.worker.probe({.tag = 1 - side, .source = endpoints_[side]}).value());
      EXPECT_EQ(rig.count("messages"), 1U);
      EXPECT_EQ(rig.count("endpoints"), 1U);
      EXPECT_EQ(rig.count("pending_connections") + rig.count("strangers_dropped"), 0U);
      EXPECT_TRUE(rig.disconnects.empty());
    }
    return ends_[0].wire->closed ? 1 : 0;
  }

  /// Tells apart the points that an ordering can reach.
  [[nodiscard]] std::vector<int> position() const {
    std::vector<int> all;
    for (const Party& end : ends_) {
      all.push_back(end.wire->closed ? -1 : -2);
      for (const PacketType type : end.unheard()) all.push_back(static_cast<int>(type));
    }
    return all;
  }

 private:
  std::array<Rig, 2> rigs_{Rig({}, 1), Rig({}, 2)};
  std::vector<Party> ends_;
  std::array<Endpoint, 2> endpoints_{};
  std::array<Request, 2> sends_;
};

TEST(SimultaneousConnect, EveryOrderingEndsWithOneConnectionAndEachMessageOnce) {
  std::array<int, 2> wins{};
  std::set<std::pair<std::multiset<std::size_t>, std::vector<int>>> seen;
  std::vector<std::vector<std::size_t>> orderings{{}};
  while (!orderings.empty() && !HasFailure()) {
    const std::vector<std::size_t> ordering = std::move(orderings.back());
    orderings.pop_back();
    SCOPED_TRACE(testing::PrintToString(ordering));
    Crossing crossing;
    for (const std::size_t end : ordering) crossing.move(end);
    if (crossing.moves().empty()) ++wins.at(crossing.expect_one_connection());
    if (!seen.insert({{ordering.begin(), ordering.end()}, crossing.position()}).second) continue;
    for (const std::size_t end : crossing.moves()) orderings.emplace_back(ordering).push_back(end);
  }
  EXPECT_GT(wins[0], 0);
  EXPECT_GT(wins[1], 0);
}

class Crossed : public testing::Test {
 protected:
  /// The lane on which `other` has asked for the connection.
  Party request_from(const Identity& other, std::uint64_t epoch = 1, std::uint64_t previous = 0) {
    Party party = Party::arriving(rig, rig.platform->tcp.workers_acceptor);
    party.greet(other.incarnation, rig.identity.incarnation);
    party.say(party.make_request(rig.identity.secret, epoch, previous));
    return party;
  }
  /// The lane on which the worker has asked `other`.
  Party request_to(const Identity& other) {
    Party party = Party::dialed(rig, other);
    party.challenge(other.incarnation);
    our_epoch = party.hear<ConnectRequest>().epoch;
    return party;
  }

  Rig rig;
  Identity lower = identity_of(1);
  Identity higher = identity_of(255);
  std::uint64_t our_epoch = 0;
  Refuse withdrawal{.reason = Refusal::duplicate};
};

TEST_F(Crossed, ALowerIncarnationsRequestWinsAndOursIsWithdrawn) {
  const Party ours = request_to(lower);
  Party theirs = request_from(lower);
  EXPECT_EQ(ours.unheard(), Types{PacketType::refuse});
  EXPECT_TRUE(ours.wire->closed);
  theirs.endpoint = ours.endpoint;
  EXPECT_TRUE(theirs.exchanges_messages());
}

TEST_F(Crossed, AHigherIncarnationsRequestWaitsAndIsThenADuplicate) {
  Party ours = request_to(higher);
  Party theirs = request_from(higher);
  EXPECT_EQ(theirs.unheard(), Types{});
  ours.say(ours.make_accept(higher.secret));
  EXPECT_EQ(theirs.hear<Refuse>().reason, Refusal::duplicate);
  EXPECT_EQ(request_from(higher).hear<Refuse>().reason, Refusal::duplicate);
  EXPECT_TRUE(ours.exchanges_messages());
}

TEST_F(Crossed, AWaitingRequestIsAcceptedIfOursFails) {
  Party ours = request_to(higher);
  const Party theirs = request_from(higher);
  ours.fail();
  EXPECT_EQ(theirs.unheard(), Types{PacketType::accept});
}

TEST_F(Crossed, ARequestThatReplacesOursWaitsForOurAccept) {
  Party ours = request_to(lower);
  const Party theirs = request_from(lower, 2, our_epoch);
  EXPECT_EQ(theirs.unheard(), Types{});
  ours.say(ours.make_accept(lower.secret, 1));
  ours.say(head_of(PacketType::eager_tag, 1));
  ours.fail();
  EXPECT_EQ(theirs.unheard(), Types{PacketType::accept});
  EXPECT_EQ(rig.count("messages"), 1U);
}

TEST_F(Crossed, ARequestThatReplacesOursEndsItIfTheAcceptNeverComes) {
  const Party ours = request_to(lower);
  const Party theirs = request_from(lower, 2, our_epoch);
  for (int tick = 0; tick < 4; ++tick) rig.pass(std::chrono::milliseconds(250));
  EXPECT_EQ(rig.worker.info(ours.endpoint)->error.status, Status::peer_failed);
  EXPECT_EQ(theirs.unheard(), Types{PacketType::accept});
}

TEST_F(Crossed, AWithdrawnConnectionThatNobodyUsedLeavesNoTrace) {
  request_from(higher).say(withdrawal);
  EXPECT_TRUE(rig.disconnects.empty());
  EXPECT_EQ(rig.count("endpoints"), 0U);
}

TEST_F(Crossed, AWithdrawnConnectionThatSwallowedAMessageIsReported) {
  const Peer peer = rig.worker.insert(address_of(higher)).value();
  Party theirs = request_from(higher);
  EXPECT_EQ(rig.worker.send(peer, 1, {}).status(), Status::ok);
  theirs.say(withdrawal);
  ASSERT_EQ(rig.disconnects.size(), 1U);
  EXPECT_EQ(rig.disconnects[0].error.status, Status::peer_failed);
}

TEST_F(Crossed, AWithdrawalAfterAnyOtherPacketIsAProtocolError) {
  const Request receive = rig.worker.receive({.tag = 2}, {});
  std::uint64_t epoch = 0;
  for (const Bytes& first : {frame_of(head_of(PacketType::eager_tag, 1)),
                             frame_of(head_of(PacketType::eager_tag, 2)), frame_of(rts_of(1, 1))}) {
    Party theirs = request_from(higher, ++epoch);
    theirs.say_frame(first);
    theirs.say(withdrawal);
    EXPECT_EQ(rig.count("protocol_errors"), epoch);
    EXPECT_EQ(rig.disconnects.size(), epoch);
  }
  EXPECT_EQ(rig.worker.test(receive).status, Status::ok);
}

}  // namespace
}  // namespace keel::detail::scripted
