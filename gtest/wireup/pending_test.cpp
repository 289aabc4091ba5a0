// The number of pending connections is bounded, and a live client can still connect.
#include <sys/resource.h>

#include "core/fixture.hpp"
#include "failure/ordinary_user.hpp"
#include "util/scope.hpp"
#include "wireup/pair.hpp"

namespace keel::detail::scripted {
namespace {

using std::chrono::hours;
using std::chrono::seconds;

class Pending : public testing::Test {
 protected:
  static constexpr std::size_t limit = 8;

  Party arrive() { return Party::arriving(rig, rig.platform->tcp.workers_acceptor); }
  void say_hello(Party& party, const Token& secret) {
    Transcript& transcript = party.transcript;
    transcript.hello = {.client = identity_of(++clients).incarnation,
                        .server = rig.identity.incarnation};
    transcript.hello.proof = transcript.hello_proof(secret);
    party.say(transcript.hello);
    transcript.challenge = party.hear<Challenge>();
  }
  Party arrive_with_proof() {
    Party party = arrive();
    say_hello(party, rig.identity.secret);
    return party;
  }
  bool is_accepted(Party& party) {
    party.say(party.make_request(rig.identity.secret));
    return party.unheard() == Types{PacketType::accept};
  }

  Rig rig{{{"pending_connections", std::to_string(limit)}}};
  std::uint8_t clients = 0;
};

TEST_F(Pending, OnlyAHelloWithTheRightProofLiftsTheTimeLimit) {
  Party slow = arrive_with_proof();
  Party stranger = arrive();
  say_hello(stranger, Token{});
  rig.pass(hours(24));
  EXPECT_EQ(stranger.hear<Refuse>().reason, Refusal::try_again);
  EXPECT_TRUE(is_accepted(slow));
}

TEST_F(Pending, AClientWhoseHelloIsAlwaysLateGetsInAtItsThirdDial) {
  for (const bool is_dropped : {true, true, false}) {
    Party party = arrive();
    rig.pass(std::chrono::minutes(10));
    ASSERT_EQ(party.wire->closed, is_dropped);
    if (is_dropped) continue;
    say_hello(party, rig.identity.secret);
    EXPECT_TRUE(is_accepted(party));
  }
}

TEST_F(Pending, TheTimeLimitReturnsToItsSettingAfterAQuietSpell) {
  for (int round = 0; round < 2; ++round) {
    const Party stranger = arrive();
    rig.pass(seconds(10));
    EXPECT_TRUE(stranger.wire->closed);
    rig.pass(hours(2));
  }
}

TEST_F(Pending, AFloodOfStrangersEvictsNoSlowClient) {
  std::array slow{arrive_with_proof(), arrive_with_proof(), arrive_with_proof()};
  for (int count = 0; count < 100; ++count) (void)arrive();
  EXPECT_EQ(rig.count("pending_connections"), limit);
  for (Party& party : slow) EXPECT_TRUE(is_accepted(party));
}

TEST_F(Pending, StalledClientsAreBoundedAndKeepNoPromptOneOut) {
  for (int count = 0; count < 100; ++count) (void)arrive_with_proof();
  EXPECT_EQ(rig.count("pending_connections"), limit);
  Party prompt = arrive();
  (void)arrive_with_proof();
  say_hello(prompt, rig.identity.secret);
  (void)arrive_with_proof();
  EXPECT_TRUE(is_accepted(prompt));
}

// Each client takes its next step only after all the others, and reconnects if it was evicted.
TEST_F(Pending, ManySlowClientsDoNotEvictEachOtherForEver) {
  std::vector<Party> crowd;
  for (std::size_t count = 0; count < 3 * limit; ++count) crowd.push_back(arrive_with_proof());
  for (int step = 0; step < 10; ++step) {
    std::vector<Party> left;
    for (Party& party : crowd) {
      if (!is_accepted(party)) left.push_back(arrive_with_proof());
    }
    crowd = std::move(left);
  }
  EXPECT_EQ(rig.count("endpoints"), 3 * limit);
}

TEST(PendingDescriptors, AllWorkersTogetherSpendOnlyAShareOfTheLimit) {
  const test::OrdinaryUser user;
  const Context context = test::local_context("tcp");
  std::array servers{context.create_worker().value(), context.create_worker().value()};
  rlimit before{};
  ASSERT_EQ(getrlimit(RLIMIT_NOFILE, &before), 0);
  const rlimit usual{256, before.rlim_max};
  ASSERT_EQ(setrlimit(RLIMIT_NOFILE, &usual), 0);
  const ScopeExit restore([&] { setrlimit(RLIMIT_NOFILE, &before); });
  Worker client = context.create_worker().value();
  for (Worker& server : servers) {
    const test::Destination destination(server, "listener");
    constexpr std::uint64_t crowd = 50;
    for (std::uint64_t count = 0; count < crowd; ++count) ASSERT_TRUE(destination.dial(client));
    // The server is not driven meanwhile, so no client gets beyond its HELLO.
    while (client.wait(std::chrono::milliseconds(100)) == Status::ok) continue;
    ASSERT_TRUE(test::repeat_until([&] { server.progress(); },
                                   [&] {
                                     return server.counter("pending_connections").value() +
                                                server.counter("strangers_dropped").value() >=
                                            crowd;
                                   }));
    client = context.create_worker().value();
  }
  EXPECT_LE(servers[0].counter("pending_connections").value(), 256U / 8);
  EXPECT_LE(servers[1].counter("pending_connections").value(), 8U);
}

}  // namespace
}  // namespace keel::detail::scripted
