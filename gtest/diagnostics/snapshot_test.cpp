// A snapshot lists exactly what is pending, with its state, its peer and its age.
#include <set>
#include <thread>

#include "diagnostics/pair.hpp"
#include "keel/sim.hpp"

namespace keel::test {
namespace {

using namespace std::chrono_literals;

std::vector<PendingRequest> requests_of(Worker& worker) { return snapshot(worker)->requests; }

class Snapshots : public testing::Test {
 protected:
  void connect() {
    const Request connected = client.connected(peer);
    EXPECT_EQ(client.wait(connected).status, Status::ok);
    world.run();
  }
  /// Describes each pending request of the client as "kind state".
  std::multiset<std::string> pending() {
    std::multiset<std::string> all;
    for (const PendingRequest& each : requests_of(client)) {
      all.insert(std::string(each.kind).append(" ").append(each.state));
    }
    return all;
  }
  RemoteKey key_to_server() {
    return *RemoteKey::unpack(*server.pack_key(*server.register_memory(large)));
  }

  std::vector<std::byte> storage = std::vector<std::byte>(4096);
  MutableBytes large = storage;
  MutableBytes small = large.first(8);
  sim::World world{1, {.network = {.busy_chance = 0, .readable_chance = 0}}};
  Worker& client = world.add_worker("client");
  Worker& server = world.add_worker("server");
  Peer peer = *client.insert(*server.address());
};

TEST_F(Snapshots, AMismatchedTagShowsOnBothSides) {
  connect();
  const Request send = client.send(peer, 7, large);
  (void)server.receive({.tag = 8}, small);
  world.run_for(5s);

  const Snapshot sender = *snapshot(client);
  ASSERT_EQ(sender.requests.size(), 1U);
  const PendingRequest& offer = sender.requests[0];
  EXPECT_EQ(offer.request.id(), send.id());
  EXPECT_EQ(offer.endpoint, client.info(peer)->endpoint);
  EXPECT_EQ(offer.peer, peer);
  EXPECT_TRUE(has(to_string(sender), "send to peer 0 (" + offer.remote +
                                         "), tag 7, 4096 bytes: offered, 5.000s old, waits for the "
                                         "peer to receive it\n"))
      << to_string(sender);
  const std::string text = to_string(*snapshot(server));
  EXPECT_TRUE(has(text, "receive from anybody, tag 8, 8 bytes: posted, 5.000s old")) << text;
  EXPECT_TRUE(has(text, "tag 7, 4096 bytes: unexpected, 5.000s old, and its sender waits")) << text;
  EXPECT_TRUE(has(text, ": open on sim\n")) << text;
}

TEST_F(Snapshots, WhatIsPostedOnASilentPeerWaitsForTheHandshake) {
  world.pause(server, 1h);
  (void)client.connected(peer);
  (void)client.send_active(peer, 3, {}, small);
  (void)client.receive({.tag = 0x12345, .mask = 0xff000, .source = peer}, small);
  (void)client.close(peer);
  world.run_for(1s);
  EXPECT_EQ(pending(),
            (std::multiset<std::string>{"connect connecting_to_close", "close connecting_to_close",
                                        "send_active queued", "receive posted"}));
  const Snapshot all = *snapshot(client);
  for (const PendingRequest& each : all.requests) EXPECT_TRUE(has(each.waits_for, "handshake"));
  EXPECT_TRUE(has(to_string(all), "handler 3, 8 bytes"));
  EXPECT_TRUE(has(to_string(all), "tag 0x12000 under mask 0xff000"));
  EXPECT_TRUE(has(to_string(all, 1), "  and 3 more\n"));
}

TEST_F(Snapshots, AFlushNamesTheEndpointThatItWaitsFor) {
  const RemoteKey key = key_to_server();
  connect();
  world.pause(server, 1s);
  std::uint64_t fetched = 0;
  std::array<std::byte, 8> got{};
  (void)client.get(peer, key, 0, got);
  (void)client.atomic(peer, key, 8, Atomic::of(AtomicOp::add, 1UL), &fetched);
  const Request flush = client.flush();
  EXPECT_EQ(pending(),
            (std::multiset<std::string>{"get awaiting", "atomic awaiting", "flush awaiting"}));
  for (const PendingRequest& each : requests_of(client)) {
    EXPECT_EQ(each.peer, peer);
    EXPECT_EQ(each.request.id() == flush.id(), each.kind == "flush");
  }
  EXPECT_EQ(client.cancel(flush), Status::ok);
  EXPECT_EQ(pending().size(), 2U);
  world.run();
  EXPECT_TRUE(pending().empty());
  EXPECT_EQ(snapshot(client)->uncollected_requests, 3U);
}

TEST_F(Snapshots, ARequestCanBeCancelledFromItsEntryAndTheOldestIsFirst) {
  const Request first = client.receive({.tag = 1}, small);
  (void)client.receive({.tag = 2}, small);
  EXPECT_EQ(client.cancel(snapshot(client)->requests.at(0).request), Status::ok);
  EXPECT_EQ(client.test(first).status, Status::cancelled);
  EXPECT_EQ(client.wait(1h), Status::timed_out);
  (void)client.receive({.tag = 3}, small);  // reuses the first request's slot
  const Snapshot all = *snapshot(client);
  ASSERT_EQ(all.requests.size(), 2U);
  EXPECT_EQ(all.requests[0].tag, 2U);
  EXPECT_GE(all.requests[0].age, 1h);
  EXPECT_LT(all.requests[1].age, 1s);
}

TEST_F(Snapshots, ClaimedMessagesAndFailedEndpointsShow) {
  EXPECT_EQ(client.wait(client.send(peer, 5, small)).status, Status::ok);
  world.run();
  ASSERT_TRUE(server.claim({.tag = 5})->has_value());
  world.crash(client);
  world.run();
  const Snapshot all = *snapshot(server);
  ASSERT_EQ(all.messages.size(), 1U);
  EXPECT_TRUE(all.messages[0].claimed && !all.messages[0].rendezvous);
  ASSERT_EQ(all.endpoints.size(), 1U);
  EXPECT_EQ(all.endpoints[0].error.status, Status::peer_failed);
}

TEST_F(Snapshots, EveryStateOfATransferHasAnEntry) {
  const RemoteKey key = key_to_server();
  std::vector<std::byte> huge(std::size_t{3} << 20U);
  std::vector<std::byte> destination(huge.size());
  (void)server.receive({.tag = 1}, destination);
  (void)client.send(peer, 1, huge);
  (void)client.put(peer, key, 0, std::span(huge).first(large.size()));
  (void)client.close(peer);
  std::set<std::string> seen;
  world.run_until([&] {
    for (Worker* worker : {&client, &server}) {
      for (const PendingRequest& each : requests_of(*worker)) {
        seen.insert(std::string(each.kind).append(" ").append(each.state));
        EXPECT_TRUE(each.state != "receiving" || each.tag == 1);
      }
    }
    return false;
  });
  for (const char* state :
       {"send queued", "send offered", "send pushing", "send pushed", "put queued",
        "receive receiving", "close close_sent", "close settling"}) {
    EXPECT_TRUE(seen.contains(state)) << state;
  }
  EXPECT_TRUE(pending().empty());
}

TEST_F(Snapshots, FourOrMoreThatAreAlikeShareALine) {
  const RemoteKey key = key_to_server();
  connect();
  for (Tag tag = 10; tag < 14; ++tag) (void)client.send(peer, tag, large);
  for (Tag tag = 1; tag < 4; ++tag) (void)client.receive({.tag = tag}, small);
  world.run_for(2s);
  const std::string unexpected = to_string(*snapshot(server));
  EXPECT_TRUE(has(unexpected, "  4 x message from ") &&
              has(unexpected, "tags 10 to 13, 16384 bytes in all: unexpected, up to 2.000s old"))
      << unexpected;

  const std::array blocks{GetBlock{small, &key, 0}, GetBlock{large, &key, 0}};
  (void)client.get_batch(peer, blocks);
  const std::string text = to_string(*snapshot(client));
  EXPECT_TRUE(has(text, "  4 x send to peer 0") &&
              has(text, "tags 10 to 13, 16384 bytes in all: offered, up to 2.000s old") &&
              has(text, "  receive from anybody, tag 3, 8 bytes: posted") &&
              has(text, "  get_batch from peer 0") && has(text, "4104 bytes: queued"))
      << text;
  EXPECT_EQ(std::ranges::count(text, '\n'), 7) << text;
}

TEST(Snapshot, OfNoWorkerIsAnError) {
  Worker none;
  EXPECT_TRUE(is_error(snapshot(none).error(), Status::invalid_argument));
}

TEST(Snapshot, TheTimeThatAnEventLoopHasSleptIsNoPartOfAnAge) {
  Worker worker = loopback_worker({});
  while (!worker.arm()) worker.progress();
  const TimePoint before = worker.now();
  (void)worker.receive({}, {});
  const Duration age = snapshot(worker)->requests.at(0).age;
  EXPECT_LE(age, worker.now() - before);
}

TEST(Snapshot, NorIsItOfTheAgeOfTheMessageThatEndsTheSleep) {
  WorkerPair pair;
  const Endpoint endpoint = pair.connect(false);
  while (!pair.server.arm()) pair.server.progress();
  const TimePoint before = pair.server.now();
  EXPECT_EQ(pair.finish(pair.client.send(endpoint, 1, {})), Status::ok);
  pair.drive_until([&] { return pair.server.counter("messages").value() == 1; });
  const Duration age = snapshot(pair.server)->messages.at(0).age;
  EXPECT_LE(age, pair.server.now() - before);
}

TEST(HangReport, ListsEachOverdueRequestOnce) {
  const KeptLog log;
  WorkerPair pair(Settings{{"hang_report", "5ms"}});
  (void)pair.client.receive({.tag = 41}, {});
  pair.drive_until([&] { return !log.lines.empty(); });
  const Deadline later{pair.client.now() + 50ms};
  pair.drive_until([&] { return pair.client.now() > later.at; });
  EXPECT_EQ(log.count("warning", "receive from anybody, tag 41: posted"), 1);
  (void)pair.client.receive({.tag = 42}, {});
  pair.drive_until([&] { return log.lines.size() == 2; });
  EXPECT_EQ(log.count("warning", "pending requests 2"), 1);
}

TEST(HangReport, TheTimeBeforeARequestWasPostedDoesNotCount) {
  const KeptLog log;
  Worker worker = loopback_worker({{"hang_report", "5ms"}});
  const TimePoint computed = worker.now() + 20ms;
  while (worker.now() < computed) std::this_thread::yield();
  (void)worker.receive({}, {});
  worker.progress();
  EXPECT_TRUE(log.lines.empty());
}

}  // namespace
}  // namespace keel::test
