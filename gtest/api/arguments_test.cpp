// A wrong argument or a stale handle gets an error, and changes nothing.
#include <array>
#include <limits>

#include "support/scenario.hpp"

namespace keel::test {
namespace {

KEEL_SCENARIOS(Arguments, every_setup());

void expect_all_invalid(const std::vector<Status>& statuses) {
  EXPECT_EQ(statuses, std::vector(statuses.size(), Status::invalid_argument));
}

void never_called(const Completion& /*completion*/) { ADD_FAILURE() << "a refused handler ran"; }

TEST_P(Arguments, AnEndpointThatWasNeverIssuedIsInvalidEverywhere) {
  run_both([](Role& me) {
    const auto own = static_cast<std::uint64_t>(me.peer);
    for (const std::uint64_t id : {std::uint64_t{0}, std::uint64_t{1}, own + 1, own + 1000,
                                   own + (std::uint64_t{1} << 24U), ~std::uint64_t{0}}) {
      const Endpoint endpoint{id};
      Worker& worker = me.worker;
      expect_all_invalid(
          {worker.send(endpoint, 1, {}).status(), worker.send_active(endpoint, 1, {}, {}).status(),
           worker.receive({.source = endpoint}, {}).status(),
           worker.probe({.source = endpoint}).status(), worker.claim({.source = endpoint}).status(),
           worker.connected(endpoint).status(), worker.close(endpoint).status(),
           worker.info(endpoint).status()});
    }
    me.exchange_messages();
  });
}

TEST_P(Arguments, OnlyAReceiveMayLeaveItsTargetOpen) {
  run_both([](Role& me) {
    const Target any;
    expect_all_invalid({me.worker.send(any, 1, {}).status(),
                        me.worker.send_active(any, 1, {}, {}).status(),
                        me.worker.connected(any).status(), me.worker.close(any).status(),
                        me.worker.info(any).status()});
    me.exchange_messages();
  });
}

TEST_P(Arguments, ImpossibleBuffersAreRefusedAndConsumeNoMessage) {
  run_both([](Role& me) {
    me.send(1, 8);
    me.send(2, 8);
    const Claim claim = me.claim({.tag = 2}).claim;
    std::byte* const somewhere = me.buffer(8).data();
    std::byte* const nowhere = nullptr;
    constexpr std::size_t half = std::numeric_limits<std::size_t>::max() / 2;
    const std::vector<std::vector<MutableBytes>> lists{
        {{nowhere, 8}},
        {{somewhere, 4}, {nowhere, 4}},
        {{somewhere, half}, {somewhere, half}, {somewhere, 8}}};
    for (const std::vector<MutableBytes>& into : lists) {
      const std::vector<ConstBytes> from(into.begin(), into.end());
      expect_all_invalid({me.worker.send(me.peer, 1, from).status(),
                          me.worker.send_active(me.peer, 1, {}, from).status(),
                          me.worker.send_active(me.peer, 1, from, {}).status(),
                          me.worker.receive({.tag = 1}, into).status(),
                          me.worker.receive(claim, into).status()});
    }
    const ConstBytes long_header = me.payload(max_active_header_bytes + 1, 1);
    expect_all_invalid({me.worker.send(me.peer, 1, {nowhere, 8}).status(),
                        me.worker.send(me.peer, 1, {somewhere, ~std::size_t{0}}).status(),
                        me.worker.receive({.tag = 1}, {nowhere, 8}).status(),
                        me.worker.send_active(me.peer, 1, long_header, {}).status()});
    me.receive(1, 8);
    me.expect(me.post_receive(claim, 8), 2, 8);
    me.exchange_messages();
    me.barrier();
    EXPECT_EQ(me.counter("messages") + me.counter("no_handler_dropped"), 0U);
  });
}

TEST(Handles, ACollectedRequestIsInvalidAlsoOnceItsSlotIsInUseAgain) {
  Worker worker = make_worker();
  const Request collected = worker.receive({}, {});
  worker.cancel(collected);
  ASSERT_EQ(worker.test(collected).status, Status::cancelled);
  const Request successor = worker.receive(Match{}, {});
  for (const Request request : {collected, Request(std::uint64_t{1}), Request(~std::uint64_t{0}),
                                Request(std::uint64_t{0}), Request(Status::pending)}) {
    expect_all_invalid({worker.test(request).status, worker.wait(request, wait_limit).status,
                        worker.cancel(request), worker.on_complete(request, never_called)});
  }
  expect_all_invalid({worker.test(Request()).status, worker.wait(Request()).status,
                      worker.on_complete(successor, {})});
  worker.progress();
  EXPECT_EQ(worker.test(successor).status, Status::pending);
}

TEST(Handles, ClaimsAndListenersThatWereNeverIssuedAreInvalid) {
  Worker worker = make_worker();
  for (const std::uint64_t id : {std::uint64_t{0}, std::uint64_t{1}, ~std::uint64_t{0}}) {
    expect_all_invalid({worker.receive(Claim{id}, {}).status(), worker.discard(Claim{id}),
                        worker.payload(Claim{id}).status(), worker.port(Listener{id}).status(),
                        worker.close(Listener{id})});
  }
  EXPECT_EQ(worker.keep(ActiveMessage{}).status(), Status::invalid_argument);
}

TEST(Handles, ThoseOfOneWorkerMeanNothingToAnother) {
  std::array<Worker, 2> workers{make_worker(), make_worker()};
  std::vector<Endpoint> endpoints;
  std::vector<Request> requests;
  for (Worker& worker : workers) {
    endpoints.push_back(worker.connect(worker.address().value()).value());
    requests.push_back(worker.receive(Match{}, {}));
  }
  const Status send = workers[1].send(endpoints[0], 0, {}).status();
  EXPECT_TRUE(send == Status::invalid_argument || send == Status::closed) << send;
  EXPECT_EQ(workers[1].cancel(requests[0]), Status::invalid_argument);
  EXPECT_EQ(workers[1].test(requests[1]).status, Status::pending);
}

TEST(Handles, AnEmptyWorkerRefusesEveryCall) {
  Worker worker;
  const Endpoint endpoint{1};
  const Request request(std::uint64_t{1});
  expect_all_invalid({worker.address().status(),
                      worker.connect(ConstBytes()).status(),
                      worker.connect("").status(),
                      worker.connected(endpoint).status(),
                      worker.listen("127.0.0.1:0").status(),
                      worker.port(Listener{1}).status(),
                      worker.close(Listener{1}),
                      worker.close(endpoint).status(),
                      worker.info(endpoint).status(),
                      worker.insert({}).status(),
                      worker.remove(Peer{0}),
                      worker.lookup(Peer{0}).status(),
                      worker.send(endpoint, 1, {}).status(),
                      worker.receive(Match{}, {}).status(),
                      worker.probe({}).status(),
                      worker.claim({}).status(),
                      worker.receive(Claim{1}, {}).status(),
                      worker.discard(Claim{1}),
                      worker.on_active(1, {}),
                      worker.send_active(endpoint, 1, {}, {}).status(),
                      worker.keep({}).status(),
                      worker.payload(Claim{1}).status(),
                      worker.test(request).status,
                      worker.wait(request).status,
                      worker.on_complete(request, never_called),
                      worker.cancel(request),
                      worker.wait(),
                      worker.counter("requests").status()});
  worker.on_disconnect({});
  worker.wake();
  EXPECT_EQ(worker.progress(), 0U);
  EXPECT_LT(worker.descriptor(), 0);
  EXPECT_TRUE(worker.counters().empty());
}

TEST(Counters, EachListedOneCanBeReadByNameAndNoOther) {
  Worker worker = make_worker();
  const Request request = worker.receive(Match{}, {});
  EXPECT_EQ(worker.counter("requests").value(), 1U);
  ASSERT_GE(worker.counters().size(), 15U);
  for (const Counter& each : worker.counters()) {
    EXPECT_EQ(worker.counter(each.name).value(), each.value) << each.name;
  }
  EXPECT_TRUE(is_error(worker.counter("reqests").error(), Status::invalid_argument, "reqests"));
  EXPECT_EQ(worker.cancel(request), Status::ok);
}

TEST(Results, AMissingValueThrowsItsError) {
  const Result<Context> context = Context::create({{"spin_time", "long"}});
  EXPECT_TRUE(is_error(context.error(), Status::invalid_argument, "spin_time"));
  try {
    (void)context.value();
    FAIL() << "there is no value to give";
  } catch (const Exception& thrown) {
    EXPECT_EQ(thrown.status(), Status::invalid_argument);
    EXPECT_EQ(thrown.what(), context.error().message);
  }
}

}  // namespace
}  // namespace keel::test
