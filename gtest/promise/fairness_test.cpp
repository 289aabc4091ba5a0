// A steady flow of one kind of traffic does not hold up an operation of another kind.
#include "promise/workers.hpp"

namespace keel::test {
namespace {

class Fairness : public Workers {
 protected:
  using Post = std::function<Request()>;
  struct Traffic {
    const char* name;
    Post post;
  };

  // With rings and windows of these sizes, each flow keeps its lane full.
  static constexpr std::size_t small_bytes = 16384;
  static constexpr std::size_t stream_bytes = 1 << 18;

  void SetUp() override {
    std::tie(there, back) = connect_pair(fast, slow);
    slow_key = key_of(slow);
    fast_key = key_of(fast);
    slow.on_active(1, [](const ActiveMessage&) {});
  }
  RemoteKey key_of(Worker& owner) {
    const Region region = owner.register_memory(buffer(stream_bytes)).value();
    return RemoteKey::unpack(owner.pack_key(region).value()).value();
  }
  Request send(std::size_t size_bytes, Tag tag) {
    slow.on_complete(slow.receive({.tag = tag}, sink), [](const Completion&) {});
    return fast.send(there, tag, {source.data(), size_bytes});
  }
  Request put(std::size_t size_bytes) {
    return fast.put(there, slow_key, 0, {source.data(), size_bytes});
  }
  Request get_by_slow(std::size_t size_bytes) {
    return slow.get(back, fast_key, 0, {sink.data(), size_bytes});
  }

  /// Posts one operation beside `flow`, which keeps `window` operations in flight and so always has
  /// a backlog. Returns how many `progress` calls the slow side made until that operation ended.
  int turns_until_done(Worker& flow_owner, const Post& flow, int window, Worker& owner,
                       const Post& post) {
    int under_way = 0;
    const auto turn = [&] {
      for (int round = 0; round < 4; ++round) {
        for (; under_way < window; ++under_way) {
          flow_owner.on_complete(flow(), [&](const Completion&) { --under_way; });
        }
        fast.progress();
      }
      slow.progress();
    };
    for (int warm_up = 0; warm_up < 8; ++warm_up) turn();
    const Request request = post();
    Status outcome = Status::pending;
    int turns = 0;
    for (; outcome == Status::pending && turns < most_turns; ++turns) {
      turn();
      outcome = owner.test(request).status;
    }
    drive_until([&] { return under_way == 0; });
    EXPECT_EQ(outcome == Status::pending ? status(owner, request) : outcome, Status::ok);
    return turns;
  }

  void check_under(Worker& flow_owner, const Post& flow, int window) {
    const std::vector<Traffic> victims{
        {"eager", [&] { return send(32000, 2); }},
        {"rendezvous", [&] { return send(stream_bytes, 2); }},
        {"put", [&] { return put(32000); }},
        {"large put", [&] { return put(stream_bytes); }},
        {"flush", [&] { return fast.on_complete(put(8), [](auto&) {}), fast.flush(there); }},
        {"get", [&] {
           return fast.get(there, slow_key, 0, {sink.data(), 8});
         }}};
    for (const auto& [name, post] : victims) {
      EXPECT_LT(turns_until_done(flow_owner, flow, window, fast, post), most_turns) << name;
    }
    EXPECT_LT(turns_until_done(flow_owner, flow, window, slow, [&] { return get_by_slow(32000); }),
              most_turns)
        << "get reply";
  }

  static constexpr int most_turns = 2000;
  const Settings settings{{"shm_cross_memory", "never"}, {"shm_ring_size", "256KiB"}};
  Worker& fast = add_worker(settings);
  Worker& slow = add_worker(settings);
  Bytes& source = buffer(stream_bytes);
  Bytes& sink = buffer(stream_bytes);
  Endpoint there{};
  Endpoint back{};
  RemoteKey slow_key;
  RemoteKey fast_key;
};
KEEL_ON_EACH_TRANSPORT(Fairness);

TEST_P(Fairness, NothingStarvesUnderActiveMessages) {
  check_under(
      fast,
      [&] {
        return fast.send_active(there, 1, {}, {source.data(), small_bytes});
      },
      256);
}

TEST_P(Fairness, NothingStarvesUnderEagerTaggedMessages) {
  check_under(
      fast, [&] { return send(small_bytes, 1); }, 256);
}

TEST_P(Fairness, NothingStarvesUnderRendezvous) {
  check_under(
      fast, [&] { return send(stream_bytes, 1); }, 32);
}

TEST_P(Fairness, OnlyAWindowOfTinyActiveMessagesGetsAhead) {
  int handled = 0;
  slow.on_active(1, [&](const ActiveMessage&) { ++handled; });
  constexpr int window = 16384;
  Request last;
  int posted = 0;
  for (; posted < 3 * window; ++posted) {
    last = fast.send_active(there, 1, {}, {});
    if (posted + 1 < 3 * window) fast.on_complete(last, [](const Completion&) {});
  }
  while (fast.progress() != 0) continue;
  EXPECT_GE(count(fast, "requests"), 2U * window);
  EXPECT_EQ(status(fast, last), Status::ok);
  drive_until([&] { return handled == posted; });
}

TEST_P(Fairness, ALargePutDoesNotWaitForALongRendezvous) {
  Bytes& huge = buffer(std::size_t{64} << 20);
  const Request receive = slow.receive({.tag = 3}, buffer(huge.size()));
  const Request sent = fast.send(there, 3, huge);
  drive_until([&] { return count(slow, "bytes_streamed_in") > 0; });
  EXPECT_EQ(status(fast, put(stream_bytes)), Status::ok);
  EXPECT_LT(count(slow, "bytes_streamed_in"), huge.size() / 2);
  EXPECT_EQ(status(slow, receive), Status::ok);
  EXPECT_EQ(status(fast, sent), Status::ok);
}

TEST_P(Fairness, NothingStarvesUnderLargePuts) {
  check_under(
      fast, [&] { return put(stream_bytes); }, 32);
}

TEST_P(Fairness, NothingStarvesUnderPuts) {
  check_under(
      fast, [&] { return put(small_bytes); }, 256);
}

TEST_P(Fairness, NothingStarvesUnderGetReplies) {
  check_under(
      slow, [&] { return get_by_slow(small_bytes); }, 512);
}

}  // namespace
}  // namespace keel::test
