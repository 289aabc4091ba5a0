// A flush that also covers messages and streams.
#include "support/regions.hpp"

namespace keel::test {
namespace {

KEEL_SCENARIOS(FlushingMessages, every_setup());

Request flush_messages(Role& me, FlushMessages level, Target target) {
  return me.worker.flush(target, {}, {level});
}

TEST_P(FlushingMessages, OnlyArrivalNeedsThePeer) {
  using Post = Request (*)(Role&);
  for (const Post post : std::initializer_list<Post>{
           [](Role& me) { return me.post_send(1, 8); },
           [](Role& me) { return me.worker.send_active(me.peer, 1, {}, {}); },
           [](Role& me) { return me.worker.send_stream(me.peer, me.payload(8, 1)); }}) {
    run(
        [&](Role& me) {
          me.idle_barrier();
          EXPECT_EQ(me.status(post(me)), Status::ok);
          EXPECT_EQ(me.worker.flush(me.peer).status(), Status::ok);
          EXPECT_EQ(me.status(flush_messages(me, FlushMessages::sent, me.peer)), Status::ok);
          const Request one = flush_messages(me, FlushMessages::arrived, me.peer);
          const Request all = flush_messages(me, FlushMessages::arrived, {});
          me.pass(me.in(std::chrono::milliseconds(1)).at);
          for (const Request flush : {one, all})
            EXPECT_EQ(me.worker.test(flush).status, Status::pending);
          me.idle_barrier();
          for (const Request flush : {one, all}) EXPECT_EQ(me.status(flush), Status::ok);
        },
        [](Role& me) { me.idle_between_barriers(); });
  }
}

TEST_P(FlushingMessages, ItFollowsSendsThatWaitForTheTransport) {
  for (const FlushMessages level : {FlushMessages::sent, FlushMessages::arrived}) {
    run(
        [&](Role& me) {
          const ConstBytes data = me.payload(4 * kib, 1);
          me.idle_barrier();
          Request last;
          do {
            last = me.worker.send_active(me.peer, 1, {}, data);
          } while (last.status() == Status::ok);
          const Request flush = flush_messages(me, level, me.peer);
          EXPECT_EQ(me.worker.test(flush).status, Status::pending);
          me.idle_barrier();
          EXPECT_EQ(me.status(flush), Status::ok);
          EXPECT_EQ(me.worker.test(last).status, Status::ok);
        },
        [](Role& me) {
          me.worker.on_active(1, [](const ActiveMessage&) {});
          me.idle_between_barriers();
        });
  }
}

TEST_P(FlushingMessages, ItWaitsBehindAStreamAndHoldsNothingElseUp) {
  constexpr std::size_t size = 5 * mib;
  run(
      [](Role& me) {
        const RemoteKey key = take_key(me);
        const Request send = me.worker.send_stream(me.peer, me.payload(size, 1));
        const Request cancelled = flush_messages(me, FlushMessages::arrived, me.peer);
        const Request flush = flush_messages(me, FlushMessages::sent, me.peer);
        me.exchange_messages();
        const Accessor remote{me, key};
        EXPECT_EQ(remote.put(0, me.payload(8, 1)), Status::ok);
        EXPECT_EQ(remote.flush(), Status::ok);
        me.worker.cancel(cancelled);
        EXPECT_EQ(me.status(cancelled), Status::cancelled);
        EXPECT_EQ(me.worker.test(flush).status, Status::pending);
        me.barrier();
        EXPECT_EQ(me.status(flush), Status::ok);
        EXPECT_EQ(me.worker.test(send).status, Status::ok);
      },
      [](Role& me) {
        expose(me, Backing::registered, 8);
        me.exchange_messages();
        me.barrier();
        EXPECT_EQ(me.status(me.worker.receive_stream(me.peer, me.buffer(size), {.wait_all = true})),
                  Status::ok);
      });
}

TEST_P(FlushingMessages, OfARendezvousItFollowsOnlyTheAnnouncement) {
  run_unconnected({[](Role& me) {
                     me.peer = *me.worker.connect(me.addresses[1]);
                     const Request send = me.post_send(1, large_bytes);
                     EXPECT_EQ(me.status(flush_messages(me, FlushMessages::arrived, me.peer)),
                               Status::ok);
                     EXPECT_EQ(me.worker.test(send).status, Status::pending);
                     me.idle_barrier();
                     EXPECT_EQ(me.status(send), Status::ok);
                   },
                   [](Role& me) {
                     me.barrier();
                     EXPECT_TRUE(me.worker.probe({.tag = 1})->has_value());
                     me.receive(1, large_bytes);
                   }});
}

TEST_P(FlushingMessages, ItFailsIfThePeerDiesWithoutTheMessage) {
  run(
      [](Role& me) {
        me.idle_barrier();
        me.send(1, 8);
        const Request flush = flush_messages(me, FlushMessages::arrived, me.peer);
        me.idle_barrier();
        EXPECT_EQ(me.finish(flush).cause, Status::peer_failed);
        EXPECT_EQ(me.finish(flush_messages(me, FlushMessages::arrived, me.peer)).cause,
                  Status::peer_failed);
      },
      [](Role& me) {
        me.idle_between_barriers();
        me.die();
      });
}

TEST_P(FlushingMessages, ACloseLetsItFinish) {
  run(
      [](Role& me) {
        me.send(1, 8);
        const Request flush = flush_messages(me, FlushMessages::arrived, me.peer);
        EXPECT_EQ(me.status(me.worker.close(me.peer)), Status::ok);
        EXPECT_EQ(me.status(flush), Status::ok);
        EXPECT_EQ(me.status(flush_messages(me, FlushMessages::arrived, {})), Status::ok);
      },
      [](Role& me) { me.receive(1, 8); });
}

TEST_P(FlushingMessages, AnUnknownLevelIsRefused) {
  run_both([](Role& me) {
    EXPECT_EQ(flush_messages(me, FlushMessages{3}, me.peer).status(), Status::invalid_argument);
  });
}

}  // namespace
}  // namespace keel::test
