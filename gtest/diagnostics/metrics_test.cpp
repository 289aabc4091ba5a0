// Counters, names, Prometheus text and the tracer show exactly what a worker has done.
#include <map>

#include "diagnostics/pair.hpp"

namespace keel::test {
namespace {

using Values = std::map<std::string_view, std::uint64_t>;

// Those of `counters` that are named in `wanted`.
Values pick(const std::vector<Counter>& counters, const Values& wanted) {
  Values found;
  for (const Counter& each : counters) {
    if (wanted.contains(each.name)) found[each.name] = each.value;
  }
  return found;
}

// A connected pair, on the transport that is the parameter.
class Monitoring : public testing::TestWithParam<const char*> {
 protected:
  Monitoring() {
    server.on_active(1, [](const ActiveMessage&) {});
  }

  /// Posts each kind of request, and gives them to `on_posted` in turn.
  void use_every_kind(const std::function<void(Request)>& on_posted) {
    const std::array<PutBlock, 2> puts{{{small, &key, 0}, {small, &key, 16}}};
    const std::array<GetBlock, 1> gets{{{MutableBytes(large).first(100), &key, 0}}};
    server.release(server.receive({.tag = 2}, landing));
    on_posted(client.send(peer, 1, small));
    on_posted(client.send(peer, 2, large));
    on_posted(client.send_active(peer, 1, large_header, small));
    on_posted(client.send_stream(peer, small));
    // The second of each can take the fast path.
    for (int each = 0; each < 2; ++each) {
      on_posted(client.put(peer, key, 0, small));
      on_posted(client.atomic(peer, key, 0, Atomic::of(AtomicOp::add, 1UL)));
    }
    on_posted(client.get(peer, key, 0, small));
    on_posted(client.put_batch(peer, puts));
    on_posted(client.get_batch(peer, gets, {Notification{1}}));
    on_posted(client.flush(peer, {}, {FlushMessages::arrived}));
  }

  std::array<std::byte, 8> small{};
  std::array<std::byte, 50> large_header{};
  std::vector<std::byte> large = std::vector<std::byte>(100'000);
  std::vector<std::byte> landing = large;
  WorkerPair pair{{{"transports", GetParam()}}, {{"transports", GetParam()}}};
  Worker& client = pair.client;
  Worker& server = pair.server;
  Endpoint peer = pair.connect(false);
  RemoteKey key = *RemoteKey::unpack(*server.pack_key(*server.allocate(4096)));
};
INSTANTIATE_TEST_SUITE_P(, Monitoring, testing::Values("shm", "tcp"),
                         [](const auto& transport) { return std::string(transport.param); });

TEST_P(Monitoring, TrafficIsCountedOnceAndOutlastsItsEndpoint) {
  use_every_kind([&](Request request) { EXPECT_EQ(pair.finish(request), Status::ok); });
  const Values of_client{{"messages_sent", 4},
                         {"message_bytes_sent", 100'016},
                         {"messages_received", 0},
                         {"stream_bytes_sent", 8},
                         {"puts", 4},
                         {"put_bytes", 32},
                         {"gets", 2},
                         {"get_bytes", 108},
                         {"atomics", 2},
                         {"queued_sends", 0}};
  const Values of_server{{"messages_received", 4},     {"message_bytes_received", 100'016},
                         {"stream_bytes_received", 8}, {"messages_sent", 0},
                         {"waiting_messages", 1},      {"puts", 0}};
  for (const auto& [worker, wanted] : {std::pair(&client, of_client), {&server, of_server}}) {
    const Metrics all = metrics(*worker).value();
    EXPECT_EQ(pick(all.counters, wanted), wanted);
    ASSERT_EQ(all.endpoints.size(), 1U);
    EXPECT_EQ(pick(all.endpoints[0].counters, wanted), wanted);
  }

  EXPECT_EQ(pair.finish(client.close(peer, {.force = true})), Status::ok);
  pair.drive_until([&] { return *client.counter("endpoints") == 0; });
  EXPECT_TRUE(metrics(client)->endpoints.empty());
  EXPECT_EQ(pick(client.counters(), of_client), of_client);
}

TEST_P(Monitoring, ASenderThatIsNotReadShowsAStallAndItsQueue) {
  const ConstBytes data = ConstBytes(large).first(4096);
  Request last;
  for (int sent = 0; sent < 100'000 && !last.pending(); ++sent)
    last = client.send_active(peer, 1, {}, data);
  EXPECT_EQ(*client.counter("lane_stalls") + *client.counter("credit_stalls"), 1U);
  EXPECT_EQ(*client.counter("queued_sends"), 1U);
  EXPECT_EQ(pair.finish(last), Status::ok);
  EXPECT_EQ(*client.counter("queued_sends"), 0U);
}

TEST_P(Monitoring, TheTracerSeesEachRequestEndOnceAndNoneOfKeelsOwn) {
  std::vector<TraceEvent> events;
  ASSERT_EQ(set_tracer(client,
                       [&](const TraceEvent& event) {
                         events.push_back(event);
                         EXPECT_EQ(client.send(peer, 1, {}).status(), Status::invalid_argument);
                         EXPECT_EQ(client.progress(), 0U);
                       }),
            Status::ok);
  std::string seen;
  const auto check = [&](Request request, Status wanted) {
    EXPECT_EQ(pair.finish(request), wanted);
    ASSERT_EQ(events.size(), request.pending() ? 2U : 1U);
    const TraceEvent& end = events.back();
    EXPECT_EQ(events.front().outcome.status, request.status());
    EXPECT_EQ(end.outcome.status, wanted);
    EXPECT_EQ(end.request.id(), request.id());
    EXPECT_LE(end.posted_at, end.time);
    seen.append(end.kind).append(" ").append(std::to_string(end.size_bytes)).append(", ");
    events.clear();
  };
  use_every_kind([&](Request request) { check(request, Status::ok); });
  EXPECT_EQ(seen,
            "send 8, send 100000, send_active 8, send_stream 8, put 8, atomic 0, put 8, atomic 0, "
            "get 8, put_batch 16, get_batch 100, flush 0, ");

  const Request receive = client.receive({.tag = 7}, small);
  EXPECT_EQ(events.at(0).tag, 7U);
  client.cancel(receive);
  check(receive, Status::cancelled);
  check(client.put(peer, key, 4096, small), Status::out_of_bounds);

  (void)client.receive({}, {});
  EXPECT_EQ(set_tracer(client, {}), Status::ok);
  client = Worker();
  EXPECT_EQ(events.size(), 1U);
}

TEST(Tracer, WhatItThrowsComesOutOfProgressAndTheWorkersEndIsSeen) {
  std::vector<Status> seen;
  Worker worker = loopback_worker({});
  set_tracer(worker, [&](const TraceEvent& event) {
    seen.push_back(event.outcome.status);
    if (seen.size() == 1) throw std::range_error("from the tracer");
  });
  EXPECT_TRUE(worker.receive({}, {}).pending());
  EXPECT_THROW(worker.progress(), std::range_error);
  worker = Worker();
  EXPECT_EQ(seen, (std::vector{Status::pending, Status::aborted}));
}

TEST(Names, ShowInErrorsSnapshotsAndMetricsUnlessTheyAreNoPlainText) {
  WorkerPair pair;
  Worker& client = pair.client;
  const Endpoint peer = pair.connect(false);
  EXPECT_EQ(client.set_name(std::string(max_name_bytes, 'a')), Status::ok);
  EXPECT_EQ(client.set_name("caf\xc3\xa9"), Status::ok);
  EXPECT_EQ(client.set_name(peer, "cache"), Status::ok);
  for (const std::string& wrong :
       {std::string(max_name_bytes + 1, 'a'), std::string("a\nb"), std::string("a\0b", 3),
        std::string("\x7f"), std::string("\xc3"), std::string("\xff"), std::string("\xc0\xaf"),
        std::string("\xed\xa0\x80"), std::string("\xf4\x90\x80\x80"), std::string("\xc2\x85")}) {
    EXPECT_EQ(client.set_name(wrong), Status::invalid_argument) << testing::PrintToString(wrong);
    EXPECT_EQ(client.set_name(peer, wrong), Status::invalid_argument);
  }
  EXPECT_EQ(client.set_name(Endpoint::none, "nobody"), Status::invalid_argument);

  const Metrics all = metrics(client).value();
  EXPECT_EQ(all.name, "caf\xc3\xa9");
  EXPECT_EQ(all.endpoints.at(0).name, "cache");
  const std::string text = to_string(*snapshot(client));
  EXPECT_TRUE(has(text, all.id + " 'caf\xc3\xa9'") && has(text, "endpoint to 'cache' (")) << text;
  pair.server = Worker();
  pair.drive_until([&] { return client.info(peer)->state == EndpointState::failed; });
  EXPECT_TRUE(is_error(client.info(peer)->error, Status::peer_failed, "endpoint 'cache' to"));
}

TEST(Prometheus, GroupsTheSamplesOfANameAndEscapesLabels) {
  const std::vector<Counter> counters{{"puts", 3, "Puts."}, {"paused", 1, "Paused.", true}};
  const std::array workers{
      Metrics{
          "0a", R"(a "b" \c)", counters, {{Endpoint{0x1f}, "cache", "process 7", {counters[0]}}}},
      Metrics{"0b", "", {counters[0]}, {}}};
  EXPECT_EQ(to_prometheus(workers), R"(# HELP keel_endpoint_puts_total Puts.
# TYPE keel_endpoint_puts_total counter
keel_endpoint_puts_total{worker_id="0a",worker="a \"b\" \\c",)"
                                    R"(endpoint_id="1f",endpoint="cache",remote="process 7"} 3
# HELP keel_worker_paused Paused.
# TYPE keel_worker_paused gauge
keel_worker_paused{worker_id="0a",worker="a \"b\" \\c"} 1
# HELP keel_worker_puts_total Puts.
# TYPE keel_worker_puts_total counter
keel_worker_puts_total{worker_id="0a",worker="a \"b\" \\c"} 3
keel_worker_puts_total{worker_id="0b"} 3
)");
}

}  // namespace
}  // namespace keel::test
