// Who gets in, and whom a client believes.
#include "core/fixture.hpp"

namespace keel::detail::scripted {
namespace {

class Listening : public testing::Test {
 protected:
  Party visit() { return Party::arriving(rig, rig.platform->tcp.workers_acceptor); }
  Party visit_and_greet() {
    Party party = visit();
    party.greet(client, rig.identity.incarnation);
    return party;
  }
  void expect_turned_away(Party& party, std::optional<Refusal> reason) {
    if (reason) {
      EXPECT_EQ(frame_of(party.hear<Refuse>()), frame_of(Refuse{.reason = *reason}));
    }
    EXPECT_EQ(party.unheard(), Types{});
    EXPECT_TRUE(party.wire->closed);
    EXPECT_EQ(rig.count("strangers_dropped"), ++strangers);
  }
  void TearDown() override {
    Party welcome = visit();
    welcome.greet(identity_of(2).incarnation, rig.identity.incarnation);
    welcome.say(welcome.make_request(rig.identity.secret));
    const auto accept = welcome.hear<Accept>();
    EXPECT_EQ(accept.proof, welcome.transcript.proof(rig.identity.secret, accept));
    EXPECT_EQ(rig.count("endpoints"), admitted + 1);
  }

  Rig rig{{{"pending_connections", "4"}, {"handshake_timeout", "2s"}}};
  Token client = identity_of(1).incarnation;
  std::uint64_t strangers = 0;
  std::uint64_t admitted = 0;
};

TEST_F(Listening, AnotherVersionIsToldOursWhateverItsHelloIsLike) {
  for (const std::size_t size_bytes : {8, 64, 200}) {
    Bytes frame = frame_of(Hello{.version = wire_version + 1});
    frame.resize(size_bytes);
    Party party = visit();
    party.say_frame(frame);
    expect_turned_away(party, Refusal::version);
  }
}

TEST_F(Listening, AVersionOneClientGetsARefusalThatItCanRead) {
  Bytes hello = from_hex("010001004b45454c");
  hello.resize(64);
  Party party = visit();
  party.say_frame(hello);
  EXPECT_EQ(party.wire->frames, std::deque{from_hex("0501020000000000")});
  EXPECT_TRUE(party.wire->closed);
}

TEST_F(Listening, WhatIsNoHelloGetsNoAnswer) {
  const Hello hello{.server = rig.identity.incarnation};
  Bytes cut = frame_of(hello);
  cut.pop_back();
  for (const Bytes& frame : {Bytes(), pattern(64), cut, frame_of(hello, Bytes(1)),
                             frame_of(Hello{.magic = 0}), frame_of(ConnectRequest{})}) {
    Party party = visit();
    party.say_frame(frame);
    expect_turned_away(party, std::nullopt);
  }
  Party streamer = visit();
  streamer.stream(1, pattern(8));
  expect_turned_away(streamer, std::nullopt);
}

TEST_F(Listening, AHelloForAnotherIncarnationIsRefused) {
  for (const Token& server : {identity_of(9).incarnation, Token{}}) {
    Party party = visit();
    party.say(Hello{.client = client, .server = server});
    expect_turned_away(party, Refusal::wrong_worker);
  }
}

TEST_F(Listening, AMessageBeforeTheProofIsNotDelivered) {
  Party party = visit_and_greet();
  party.say(head_of(PacketType::eager_tag, 1), pattern(24));
  expect_turned_away(party, std::nullopt);
  EXPECT_EQ(rig.count("messages"), 0U);
}

TEST_F(Listening, AWrongSecretIsRefused) {
  Party party = visit_and_greet();
  party.say(party.make_request(Token{}));
  expect_turned_away(party, Refusal::wrong_key);
}

TEST_F(Listening, TheProofCoversTheRequestAndTheGreeting) {
  Party altered = visit_and_greet();
  ConnectRequest request = altered.make_request(rig.identity.secret);
  ++request.budget_bytes;
  altered.say(request);
  expect_turned_away(altered, Refusal::wrong_key);
  Party extended = visit_and_greet();
  extended.say(extended.make_request(rig.identity.secret), pattern(1));
  expect_turned_away(extended, Refusal::wrong_key);
}

TEST_F(Listening, AReplayedProofIsRefused) {
  Party first = visit_and_greet();
  const ConnectRequest request = first.make_request(rig.identity.secret);
  first.say(request);
  admitted = 1;
  Party replay = visit_and_greet();
  replay.say(request);
  expect_turned_away(replay, Refusal::wrong_key);
  EXPECT_FALSE(first.wire->closed);
}

TEST_F(Listening, AListenersHandlerSeesOnlyThoseWithItsKey) {
  const auto handler = [&](const Applicant&) { return ++admitted > 0; };
  ASSERT_TRUE(rig.worker.listen(":0", handler, {.key = "right"}));
  for (const Token& secret : {secret_of_key("wrong"), secret_of_key(""), rig.identity.secret}) {
    Party party = Party::arriving(rig, rig.platform->tcp.listeners_acceptor);
    party.greet(client, {});
    party.say(party.make_request(secret));
    expect_turned_away(party, Refusal::wrong_key);
  }
  Party party = Party::arriving(rig, rig.platform->tcp.listeners_acceptor);
  party.greet(client, {});
  party.say(party.make_request(secret_of_key("right")));
  EXPECT_EQ(admitted, 1U);
}

TEST_F(Listening, SilenceEndsAtTheTimeoutAndNoSooner) {
  std::array parties{visit(), visit_and_greet()};
  rig.pass(std::chrono::milliseconds(1999));
  for (const Party& party : parties) EXPECT_FALSE(party.wire->closed);
  rig.pass(std::chrono::milliseconds(1));
  for (Party& party : parties) {
    EXPECT_EQ(party.hear<Refuse>().reason, Refusal::try_again);
    EXPECT_TRUE(party.wire->closed);
  }
  EXPECT_EQ(rig.count("strangers_dropped"), parties.size());
}

TEST_F(Listening, AStrangerThatDoesNotReadItsRefusalIsDroppedToo) {
  Party party = visit();
  party.wire->takes_frames = false;
  party.say(Hello{});
  // The wait is counted in ticks, so one long absence would not end it.
  for (int step = 0; step < 8; ++step) rig.pass(std::chrono::milliseconds(250));
  expect_turned_away(party, std::nullopt);
}

TEST_F(Listening, TheOldestGivesWayWhenTooManyArePending) {
  std::array crowd{visit(), visit(), visit(), visit(), visit()};
  expect_turned_away(crowd[0], Refusal::try_again);
  EXPECT_FALSE(crowd[1].wire->closed);
  EXPECT_EQ(rig.count("pending_connections"), 4U);
}

class Client : public testing::Test {
 protected:
  Party dial_listener() {
    const Endpoint endpoint = rig.worker.connect("somewhere:1").value();
    rig.run();
    Party party(rig, rig.platform->tcp.dialed.back());
    party.endpoint = endpoint;
    return party;
  }
  void expect_failed(const Party& party, Status status, std::string_view words) {
    EXPECT_TRUE(party.wire->closed);
    EXPECT_TRUE(test::is_error(rig.worker.info(party.endpoint)->error, status, words));
  }
  static Bytes locator_for(TransportId transport) {
    Bytes bytes;
    append_locators(bytes, {{transport, Bytes(1)}});
    return bytes;
  }

  Rig rig;
  Identity server = identity_of(1);
};

TEST_F(Client, NamesBothVersionsToAVersionOneServer) {
  for (Party party : {Party::dialed(rig, server), dial_listener()}) {
    const Bytes& hello = party.wire->frames.at(0);
    EXPECT_EQ(Bytes(hello.begin(), hello.begin() + 8), from_hex("010002004b45454c"));
    party.say_frame(from_hex("0501010000000000"));
    expect_failed(party, Status::unsupported, "version 1, and this Keel speaks 2");
  }
}

TEST_F(Client, ProvesNothingToAnotherIncarnation) {
  Party party = Party::dialed(rig, server);
  party.challenge(identity_of(2).incarnation);
  expect_failed(party, Status::unreachable, "another worker");
  EXPECT_EQ(party.unheard(), Types{});
}

TEST_F(Client, SendsNothingToAServerThatCannotProveItself) {
  Party party = Party::dialed(rig, server);
  const Request send = rig.worker.send(party.endpoint, 1, {});
  party.challenge(server.incarnation);
  party.say(Accept{.proof = party.hear<ConnectRequest>().proof});
  expect_failed(party, Status::rejected, "key");
  EXPECT_EQ(rig.worker.test(send).status, Status::rejected);
  EXPECT_EQ(party.unheard(), Types{});
}

TEST_F(Client, RefusesAnAcceptFromAnEarlierHandshake) {
  Party first = Party::connected(rig, 1);
  first.fail();
  Party second = Party::dialed(rig, server);
  second.challenge(server.incarnation);
  second.say(first.make_accept(server.secret));
  expect_failed(second, Status::rejected, "key");
}

TEST_F(Client, GivesASilentServerUpAtItsDeadline) {
  const Party party = Party::dialed(rig, server);
  const Deadline deadline{rig.worker.now() + std::chrono::hours(1)};
  ASSERT_TRUE(rig.worker.connect(address_of(server), {.deadline = deadline}));
  rig.pass(std::chrono::minutes(59));
  EXPECT_FALSE(party.wire->closed);
  rig.pass(std::chrono::minutes(1));
  expect_failed(party, Status::timed_out, "deadline");
}

TEST_F(Client, TriesAgainForAsLongAsTheServerAsks) {
  Party party = Party::dialed(rig, server);
  for (int round = 0; round < 500; ++round) {
    // Some refusals are lost to the hang-up behind them.
    round % 5 == 0 ? party.say(Refuse{.reason = Refusal::try_again}) : party.fail();
    rig.pass(std::chrono::seconds(1));
    party.wire = rig.platform->tcp.dialed.back();
  }
  party.challenge(server.incarnation);
  party.say(party.make_accept(server.secret));
  EXPECT_TRUE(party.exchanges_messages());
}

TEST_F(Client, GivesUpWhatOnlyEverHangsUp) {
  Party party = Party::dialed(rig, server);
  for (int round = 0; round < 20; ++round) {
    party.wire = rig.platform->tcp.dialed.back();
    party.fail();
    rig.pass(std::chrono::seconds(1));
  }
  EXPECT_EQ(rig.platform->tcp.dialed.size(), 11U);
  expect_failed(party, Status::unreachable, "the script has cut it");
}

TEST_F(Client, MovesToTheListenersBetterTransportAndFallsBackToTheSameLane) {
  Party port = dial_listener();
  port.challenge(server.incarnation, locator_for(TransportId::shm));
  EXPECT_EQ(port.unheard(), Types{});
  Party(rig, rig.platform->shm.dialed.at(0)).fail(Status::unreachable);
  EXPECT_EQ(rig.platform->tcp.dialed.size(), 1U);
  EXPECT_EQ(port.unheard(), Types{PacketType::request});
}

TEST_F(Client, FallsBackToANewLaneIfTheListenerHasDroppedTheFirst) {
  Party port = dial_listener();
  port.challenge(server.incarnation, locator_for(TransportId::shm));
  port.say(Refuse{.reason = Refusal::try_again});
  Party(rig, rig.platform->shm.dialed.at(0)).fail(Status::unreachable);
  Party fallback(rig, rig.platform->tcp.dialed.at(1));
  fallback.challenge(server.incarnation, locator_for(TransportId::shm));
  EXPECT_EQ(fallback.unheard(), Types{PacketType::request});
}

TEST_F(Client, TakesAnotherServerAtThePortOnlyIfTheFirstHasSentItAway) {
  for (const bool is_sent_away : {true, false}) {
    Party party = dial_listener();
    party.challenge(server.incarnation, locator_for(TransportId::shm));
    if (!is_sent_away) party.fail();
    Party(rig, rig.platform->shm.dialed.back()).fail(Status::unreachable);
    if (is_sent_away) party.say(Refuse{.reason = Refusal::try_again});
    rig.pass(std::chrono::seconds(1));
    party.wire = rig.platform->tcp.dialed.back();
    party.challenge(identity_of(2).incarnation);
    EXPECT_EQ(party.unheard(), is_sent_away ? Types{PacketType::request} : Types{});
  }
}

TEST_F(Client, IsNotSentRoundInCirclesByAListenerWithNoIncarnation) {
  Party party = dial_listener();
  party.challenge({}, locator_for(TransportId::shm));
  EXPECT_TRUE(rig.platform->shm.dialed.empty());
  expect_failed(party, Status::unreachable, "handshake");
}

TEST_F(Client, IsNotSentToAnotherHostByAListener) {
  Party party = dial_listener();
  party.challenge(server.incarnation, locator_for(TransportId::tcp));
  EXPECT_EQ(rig.platform->tcp.dialed.size(), 1U);
  EXPECT_EQ(party.unheard(), Types{PacketType::request});
}

}  // namespace
}  // namespace keel::detail::scripted
