// Payloads that the caller's functions pack and unpack.
#include "support/packers.hpp"
#include "support/regions.hpp"

namespace keel::test {
namespace {

KEEL_SCENARIOS(Packing, every_data_path());

std::vector<std::size_t> packed_sizes(Role& me) {
  const std::size_t limit = me.info().eager_limit_bytes;
  return {0, 1, 100, limit, limit + 1, 64 * kib, 64 * kib + 1, large_bytes};
}

void expect_unpacked(Role& me, Request receive, const CheckedUnpacker& unpacker,
                     std::size_t size_bytes, Tag tag) {
  const Completion received = me.finish(receive);
  EXPECT_EQ(received.status, Status::ok);
  EXPECT_EQ(received.message.length, size_bytes);
  EXPECT_EQ(unpacker.unpacked().size(), size_bytes);
  EXPECT_TRUE(is_pattern(unpacker.unpacked(), tag)) << size_bytes << " bytes";
}

TEST_P(Packing, APackerServesAPlainReceiveAndAnUnpacker) {
  run(
      [](Role& me) {
        for (const std::size_t size : packed_sizes(me)) {
          for (const std::size_t most_bytes : {SIZE_MAX, std::size_t{999}}) {
            CheckedPacker packer(me.payload(size, 1));
            packer.most_bytes = most_bytes;
            EXPECT_EQ(me.status(me.worker.send(me.peer, 1, packer.payload())), Status::ok);
            EXPECT_EQ(packer.packed_bytes, size);
          }
        }
      },
      [](Role& me) {
        for (const std::size_t size : packed_sizes(me)) {
          me.receive(1, size);
          CheckedUnpacker unpacker(me.buffer(size + 5));
          expect_unpacked(me, me.worker.receive({.tag = 1}, unpacker.buffer()), unpacker, size, 1);
        }
      });
}

// It allocates for whatever comes, up to `most_bytes`.
struct Placer final : Unpacker {
  void unpack(std::size_t offset, ConstBytes piece) noexcept override {
    EXPECT_TRUE(offset == 0 && bytes.empty());
    bytes.assign(piece.begin(), piece.end());
  }
  std::optional<MutableBytes> place(std::size_t size_bytes) noexcept override {
    ++placements;
    bytes.resize(std::min(size_bytes, most_bytes));
    return bytes;
  }

  std::size_t most_bytes = SIZE_MAX;
  int placements = 0;
  Bytes bytes;
};

TEST_P(Packing, AnUnpackerCanGiveTheMemoryForAMessageOfUnknownSize) {
  run(
      [](Role& me) {
        for (const std::size_t size : packed_sizes(me)) me.send(1, size);
        EXPECT_EQ(me.status(me.post_send(2, large_bytes)), Status::truncated);
      },
      [](Role& me) {
        for (const std::size_t size : packed_sizes(me)) {
          Placer placer;
          EXPECT_EQ(me.status(me.worker.receive({.tag = 1}, {placer, mib})), Status::ok);
          EXPECT_EQ(placer.placements, size > me.info().eager_limit_bytes ? 1 : 0);
          EXPECT_EQ(placer.bytes.size(), size);
          EXPECT_TRUE(is_pattern(placer.bytes, 1));
        }
        Placer stingy;
        stingy.most_bytes = 100;
        EXPECT_EQ(me.status(me.worker.receive({.tag = 2}, {stingy, mib})), Status::truncated);
        EXPECT_TRUE(is_pattern(stingy.bytes, 2));
      });
}

TEST_P(Packing, AnUnpackerTakesExpectedAndClaimedMessages) {
  run(
      [](Role& me) {
        for (const std::size_t size : packed_sizes(me)) {
          me.barrier();
          me.send(1, size);
          me.send(2, size);
        }
      },
      [](Role& me) {
        for (const std::size_t size : packed_sizes(me)) {
          CheckedUnpacker expected(me.buffer(size));
          const Request receive = me.worker.receive({.tag = 1}, expected.buffer());
          me.barrier();
          expect_unpacked(me, receive, expected, size, 1);
          CheckedUnpacker claimed(me.buffer(size));
          const Claim claim = me.claim({.tag = 2}).claim;
          expect_unpacked(me, me.worker.receive(claim, claimed.buffer()), claimed, size, 2);
        }
      });
}

TEST_P(Packing, ActiveMessagesAndStreamsArePacked) {
  run(
      [](Role& me) {
        for (const std::size_t size : {std::size_t{100}, large_bytes}) {
          CheckedPacker active(me.payload(size, 1));
          CheckedPacker stream(me.payload(size, 2));
          stream.most_bytes = 5000;
          EXPECT_EQ(
              me.status(me.worker.send_active(me.peer, 1, me.payload(8, 3), active.payload())),
              Status::ok);
          EXPECT_EQ(me.status(me.worker.send_stream(me.peer, stream.payload())), Status::ok);
        }
      },
      [](Role& me) {
        std::deque<Claim> claims;
        me.worker.on_active(1, [&](const ActiveMessage& message) {
          EXPECT_TRUE(is_pattern(message.header, 3));
          claims.push_back(*me.worker.keep(message));
        });
        for (const std::size_t size : {std::size_t{100}, large_bytes}) {
          CheckedUnpacker active(me.buffer(size));
          CheckedUnpacker stream(me.buffer(size));
          me.until([&] { return !claims.empty(); });
          expect_unpacked(me, me.worker.receive(claims.front(), active.buffer()), active, size, 1);
          claims.pop_front();
          expect_unpacked(me,
                          me.worker.receive_stream(me.peer, stream.buffer(), {.wait_all = true}),
                          stream, size, 2);
        }
      });
}

TEST_P(Packing, AnUnpackerGetsNoMoreThanItsSize) {
  run(
      [](Role& me) {
        CheckedPacker small(me.payload(100, 1));
        CheckedPacker large(me.payload(large_bytes, 1));
        EXPECT_EQ(me.status(me.worker.send(me.peer, 1, small.payload())), Status::ok);
        EXPECT_EQ(me.status(me.worker.send(me.peer, 1, large.payload())), Status::truncated);
      },
      [](Role& me) {
        for (const std::size_t size : {std::size_t{99}, 100 * kib}) {
          CheckedUnpacker unpacker(me.buffer(size));
          EXPECT_EQ(me.status(me.worker.receive({.tag = 1}, unpacker.buffer())), Status::truncated);
          EXPECT_EQ(unpacker.unpacked().size(), size);
          EXPECT_TRUE(is_pattern(unpacker.unpacked(), 1));
        }
      });
}

TEST_P(Packing, APackerThatFailsBeforeAnythingHasGoneFailsOnlyItsSend) {
  run(
      [](Role& me) {
        CheckedPacker tagged(me.payload(100, 1));
        CheckedPacker stream(me.payload(large_bytes, 1));
        tagged.fails_at = 50;
        stream.fails_at = 0;
        EXPECT_EQ(me.status(me.worker.send(me.peer, 1, tagged.payload())),
                  Status::invalid_argument);
        EXPECT_EQ(me.status(me.worker.send_stream(me.peer, stream.payload())),
                  Status::invalid_argument);
        me.exchange_messages();
      },
      [](Role& me) {
        me.exchange_messages();
        EXPECT_EQ(me.counter("messages"), 0U);
        EXPECT_EQ(*me.worker.stream_bytes(me.peer), 0U);
      });
}

TEST_P(Packing, APackerThatFailsMidwayEndsItsEndpoint) {
  for (const bool is_stream : {false, true}) {
    run(
        [&](Role& me) {
          CheckedPacker packer(me.payload(large_bytes, 1));
          packer.fails_at = 100 * kib;
          const Completion sent =
              me.finish(is_stream ? me.worker.send_stream(me.peer, packer.payload())
                                  : me.worker.send(me.peer, 1, packer.payload()));
          EXPECT_EQ(sent.status, Status::outcome_unknown);
          EXPECT_TRUE(is_error(me.info().error, Status::aborted, "packer"));
        },
        [&](Role& me) {
          const MutableBytes buffer = me.buffer(large_bytes);
          EXPECT_EQ(
              me.status(is_stream ? me.worker.receive_stream(me.peer, buffer, {.wait_all = true})
                                  : me.worker.receive({.tag = 1, .source = me.peer}, buffer)),
              Status::peer_failed);
        });
  }
}

TEST_P(Packing, ARendezvousThatIsCancelledPacksNothing) {
  run(
      [](Role& me) {
        CheckedPacker packer(me.payload(large_bytes, 1));
        const Request send = me.worker.send(me.peer, 1, packer.payload());
        me.worker.cancel(send);
        EXPECT_EQ(me.status(send), Status::cancelled);
        EXPECT_EQ(packer.packed_bytes, 0U);
      },
      [](Role& /*me*/) {});
}

TEST_P(Packing, TheWorkerRefusesCallsFromAPackerAndAnUnpacker) {
  const Script script = [](Role& me) {
    int calls = 0;
    const MutableBytes buffer = me.buffer(8);
    const auto call_worker = [&] {
      ++calls;
      EXPECT_EQ(me.worker.send(me.peer, 2, {}).status(), Status::invalid_argument);
      EXPECT_EQ(me.worker.receive({.tag = 2}, buffer).status(), Status::invalid_argument);
      EXPECT_EQ(me.worker.close(me.peer, {.force = true}).status(), Status::invalid_argument);
      EXPECT_TRUE(is_error(me.worker.info(me.peer).error(), Status::invalid_argument, "packer"));
      EXPECT_EQ(me.worker.progress(), 0U);
      EXPECT_EQ(me.worker.wait(Duration::zero()), Status::invalid_argument);
    };
    for (const std::size_t size : {std::size_t{8}, large_bytes}) {
      CheckedPacker packer(me.payload(size, 1));
      CheckedUnpacker unpacker(me.buffer(size));
      packer.on_call = unpacker.on_call = call_worker;
      const Request receive = me.worker.receive({.tag = 1}, unpacker.buffer());
      EXPECT_EQ(me.status(me.worker.send(me.peer, 1, packer.payload())), Status::ok);
      expect_unpacked(me, receive, unpacker, size, 1);
    }
    EXPECT_GE(calls, 4);
    me.exchange_messages();
  };
  run_both(script);
  make_thread_safe();
  run_both(script);
}

TEST_P(Packing, AWorkerPacksForItself) {
  run_unconnected({[](Role& me) {
    me.peer = me.connect(0);
    for (const std::size_t size : packed_sizes(me)) {
      CheckedPacker packer(me.payload(size, 1));
      CheckedUnpacker unpacker(me.buffer(size));
      const Request send = me.worker.send(me.peer, 1, packer.payload());
      expect_unpacked(me, me.worker.receive({.tag = 1}, unpacker.buffer()), unpacker, size, 1);
      EXPECT_EQ(me.status(send), Status::ok);
    }
  }});
}

TEST_P(Packing, HeadersPutsAndGetsAreNotPacked) {
  run_both([](Role& me) {
    expose(me, Backing::allocated, 8);
    const RemoteKey key = take_key(me);
    CheckedPacker packer(me.payload(8, 1));
    CheckedUnpacker unpacker(me.buffer(8));
    for (const Request request : {me.worker.send_active(me.peer, 1, packer.payload(), {}),
                                  me.worker.put(me.peer, key, 0, packer.payload()),
                                  me.worker.get(me.peer, key, 0, unpacker.buffer())}) {
      EXPECT_EQ(request.status(), Status::invalid_argument);
    }
    EXPECT_EQ(packer.packed_bytes, 0U);
  });
}

}  // namespace
}  // namespace keel::test
