// Long runs in which a lost update or a signal that overtakes its data would show.
#include "support/regions.hpp"

namespace keel::test {
namespace {

#ifdef KEEL_SANITIZED
constexpr std::size_t long_run = 20'000;
#else
constexpr std::size_t long_run = 1'000'000;
#endif

/// The values that `count` pipelined fetch-and-adds have fetched.
std::vector<std::uint64_t> fetch_and_add(Role& me, const RemoteKey& key, std::size_t count) {
  constexpr std::size_t batch = 1000;
  std::vector<std::uint64_t> fetched(count);
  std::vector<Request> requests;
  for (std::size_t index = 0; index < count; ++index) {
    requests.push_back(me.worker.atomic(me.peer, key, 0, add_one, &fetched[index]));
    if (requests.size() < batch && index + 1 < count) continue;
    for (const Request request : std::exchange(requests, {})) {
      EXPECT_EQ(me.status(request), Status::ok);
    }
    // Without this round trip, the mapped atomics would all finish before the target had served the
    // first one from TCP.
    me.send(1, 0);
    me.receive(1, 0);
  }
  return fetched;
}

class Contention : public RegionScenario {
 protected:
  /// Four processes add to one word of a fifth: two over shared memory, and two over TCP.
  void add_from_four_processes(Backing chosen, std::size_t total) {
    const std::size_t share = total / 4;
    const Script owner = [&](Role& me) {
      const OwnedRegion own = make_region(me, chosen, 8);
      std::function<void()> echo = [&] {
        me.worker.on_complete(me.worker.receive({.tag = 1}, {}), [&](const Completion& done) {
          if (done.status != Status::ok) return;
          me.watch(me.worker.send(done.message.source, 1, {}));
          echo();
        });
      };
      echo();
      for (std::size_t rank = 1; rank <= 4; ++rank) give_key(me, own.region, me.connect(rank));
      me.barrier();
      std::vector<std::uint64_t> fetched(share);
      std::vector<std::uint8_t> seen(total);
      for (int each = 0; each < 4; ++each) {
        ASSERT_EQ(me.status(me.worker.receive({.tag = 2}, fetched)), Status::ok);
        for (const std::uint64_t value : fetched) ASSERT_EQ(seen.at(value)++, 0) << value;
      }
      EXPECT_EQ(word_at(own.memory), total);
      me.barrier();
      me.worker = Worker();
    };
    const Script adder = [&](Role& me) {
      const RemoteKey key = take_key(me);
      me.peer = me.connect(0);
      EXPECT_EQ(me.info().transport, me.rank <= 2 ? "shm" : "tcp");
      me.barrier();
      const std::vector<std::uint64_t> fetched = fetch_and_add(me, key, share);
      EXPECT_EQ(me.status(me.worker.send(me.peer, 2, fetched)), Status::ok);
      me.barrier();
    };
    set("transports", "shm,tcp");
    set(3, "transports", "tcp");
    set(4, "transports", "tcp");
    run_unconnected({owner, adder, adder, adder, adder});
  }

  /// The initiator puts into a ring of slots. The target polls the signal, and checks each slot
  /// that the signal announces.
  void put_then_signal(Backing chosen, std::uint64_t rounds) {
    static constexpr std::uint64_t slots = 4000;
    using Slot = std::array<std::uint64_t, 16>;
    const auto slot_of = [](std::uint64_t round) {
      Slot slot{};
      slot.fill(round + 1);
      return slot;
    };
    const auto offset_of = [](std::uint64_t round) { return 64 + round % slots * sizeof(Slot); };
    const Initiator initiator = [&](Role& me, const Accessor& remote) {
      for (std::uint64_t round = 0; round < rounds; ++round) {
        const Slot slot = slot_of(round);
        const PutOptions signal{.signal = Signal{.update = Atomic::of(AtomicOp::swap, round + 1)}};
        // Half of the rounds carry their signal, and half send it behind a fence.
        if (round % 2 == 1) {
          ASSERT_EQ(remote.put(offset_of(round), slot), Status::ok);
          me.worker.fence(me.peer);
        }
        ASSERT_EQ(remote.put(offset_of(round), round % 2 == 1 ? ConstBuffers() : slot, signal),
                  Status::ok);
        if ((round + 1) % slots == 0) me.receive(1, 0);
      }
    };
    const Owner owner = [&](Role& me, const OwnedRegion& own) {
      for (std::uint64_t round = 0; round < rounds; ++round) {
        if (word_at(own.memory) <= round) me.until([&] { return word_at(own.memory) > round; });
        ASSERT_EQ(std::memcmp(&own.memory[offset_of(round)], slot_of(round).data(), sizeof(Slot)),
                  0)
            << "round " << round;
        if ((round + 1) % slots == 0) me.send(1, 0);
      }
    };
    access(chosen, 64 + slots * sizeof(Slot), initiator, owner);
  }
};

std::vector<TestSetup> setups_in_processes() {
  std::vector<TestSetup> setups = real_setups();
  std::erase_if(setups, [](const TestSetup& setup) { return setup.name.ends_with("threads"); });
  return setups;
}

using Adding = Contention;
using Signalling = Contention;
INSTANTIATE_TEST_SUITE_P(, Adding, testing::Values(setups_in_processes().front()),
                         testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(, Signalling, testing::ValuesIn(setups_in_processes()),
                         testing::PrintToStringParamName());

TEST_P(Adding, EachValueIsFetchedOnceWhateverTheTransport) {
  add_from_four_processes(Backing::allocated, long_run);
}

TEST_P(Signalling, TheSignalNeverShowsBeforeTheData) {
  // Over verbs each fence takes a round trip, which is slow on an emulated device.
  put_then_signal(Backing::allocated, transport() == "ib" ? long_run / 25 : long_run);
  if (transport() == "shm") put_then_signal(Backing::registered, long_run);
}

}  // namespace
}  // namespace keel::test
