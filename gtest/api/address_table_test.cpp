// The address table: dense numbers for peers, which are connected on first use.
#include "support/scenario.hpp"

namespace keel::test {
namespace {

KEEL_SCENARIOS(AddressTable, every_setup());

TEST_P(AddressTable, NumbersAreDenseAndTheLowestFreeOneComesNext) {
  run_unconnected(std::vector<Script>(4, [](Role& me) {
    for (std::uint32_t rank = 0; rank < 4; ++rank) {
      EXPECT_EQ(me.worker.insert(me.addresses[rank]).value(), Peer{rank});
    }
    EXPECT_EQ(me.worker.remove(Peer{0}), Status::ok);
    EXPECT_EQ(me.worker.remove(Peer{2}), Status::ok);
    EXPECT_EQ(me.worker.insert(me.addresses[2]).value(), Peer{0});
    EXPECT_EQ(me.worker.insert(me.addresses[0]).value(), Peer{2});
    EXPECT_EQ(me.worker.lookup(Peer{0}).value(), me.addresses[2]);
    EXPECT_EQ(me.worker.lookup(Peer{3}).value(), me.addresses[3]);
    me.barrier();
    EXPECT_EQ(me.counter("endpoints"), 0U);
  }));
}

TEST_P(AddressTable, RanksTalkWithNoConnectAndSeeEachOthersNumbers) {
  constexpr std::uint32_t count = 4;
  run_unconnected(std::vector<Script>(count, [](Role& me) {
    std::vector<Incoming> receives;
    for (const Address& address : me.addresses) {
      const Peer peer = me.worker.insert(address).value();
      receives.push_back(me.post_receive({.mask = 0, .source = peer}, large_bytes));
    }
    for (std::uint32_t to = 0; to < count; ++to) {
      const Request send = me.worker.send(Peer{to}, me.rank, me.payload(large_bytes, me.rank));
      EXPECT_EQ(me.status(send), Status::ok);
    }
    for (std::uint32_t from = 0; from < count; ++from) {
      const Envelope message = me.expect(receives[from], from, large_bytes);
      EXPECT_EQ(message.peer, Peer{from});
      EXPECT_EQ(me.worker.info(Peer{from})->endpoint, message.source);
      EXPECT_EQ(me.worker.info(message.source)->peer, Peer{from});
    }
  }));
}

TEST_P(AddressTable, AShortAddressLeadsToTheSameWorkerAndNoticesDamage) {
  run_unconnected({[](Role& me) {
    Address address = me.worker.short_address().value();
    EXPECT_EQ(address.size(), short_address_bytes);
    EXPECT_EQ(check_address(address), Status::ok);
    EXPECT_EQ(me.worker.connect(address).value(), me.worker.connect(me.addresses[0]).value());
    EXPECT_EQ(check_address(std::span(address).first(63)), Status::invalid_argument);
    address[0] ^= std::byte{1};
    EXPECT_EQ(check_address(address), Status::invalid_argument);
  }});
}

TEST_P(AddressTable, AMessageThatCameBeforeTheInsertMatchesThePeer) {
  run_unconnected({[](Role& me) {
                     me.peer = me.connect(1);
                     me.send(1, 8);
                   },
                   [](Role& me) {
                     EXPECT_EQ(me.arrival({.tag = 1}).peer, Peer::none);
                     const Peer peer = me.worker.insert(me.addresses[0]).value();
                     EXPECT_EQ(me.expect(me.post_receive({.tag = 1, .source = peer}, 8), 1, 8).peer,
                               peer);
                   }});
}

TEST_P(AddressTable, AfterACloseThePeerConnectsAnew) {
  run_unconnected({[](Role& me) {
                     const Peer peer = me.worker.insert(me.addresses[1]).value();
                     for (Tag round = 0; round < 5; ++round) {
                       EXPECT_EQ(me.status(me.worker.send(peer, round, {})), Status::ok);
                       EXPECT_EQ(me.status(me.worker.close(peer)), Status::ok);
                       EXPECT_EQ(me.counter("endpoints"), 0U);
                     }
                     EXPECT_EQ(me.status(me.worker.close(peer)), Status::ok);
                   },
                   [](Role& me) {
                     for (Tag round = 0; round < 5; ++round) me.receive(round, 0);
                     me.until([&] { return me.counter("endpoints") == 0; });
                   }});
}

TEST_P(AddressTable, AFailedPeerGivesTheCauseUntilItIsClosed) {
  run_unconnected({[](Role& me) {
                     const Peer peer = me.worker.insert(me.addresses[1]).value();
                     EXPECT_EQ(me.status(me.worker.send(peer, 1, {})), Status::ok);
                     EXPECT_EQ(me.disconnect().peer, peer);
                     for (int attempt = 0; attempt < 2; ++attempt) {
                       EXPECT_EQ(me.status(me.worker.send(peer, 2, {})), Status::peer_failed);
                       me.worker.progress();
                     }
                     me.finish(me.worker.close(peer));
                     EXPECT_EQ(me.status(me.worker.send(peer, 3, {})), Status::ok);
                   },
                   [](Role& me) {
                     me.finish(me.worker.close(me.receive(1, 0).source, {.force = true}));
                     me.expect(me.post_receive({.mask = 0}, 0), 3, 0);
                   }});
}

TEST_P(AddressTable, RemovingAFailedPeerReleasesItsEndpoint) {
  run_unconnected({[](Role& me) {
                     const Peer peer = me.worker.insert(me.addresses[1]).value();
                     me.barrier();
                     EXPECT_EQ(me.status(me.worker.connected(peer)), Status::unreachable);
                     EXPECT_EQ(me.worker.remove(peer), Status::ok);
                     me.worker.progress();
                     EXPECT_EQ(me.counter("endpoints"), 0U);
                   },
                   [](Role& me) {
                     me.worker = Worker();
                     me.barrier();
                   }});
}

TEST(PeerHandle, OneThatIsRemovedOrWasNeverIssuedGetsTheSameErrorEverywhere) {
  Worker worker = make_worker();
  const Peer removed = worker.insert(worker.address().value()).value();
  ASSERT_EQ(worker.remove(removed), Status::ok);
  for (const Peer peer : {removed, Peer{1}, Peer{1'000'000}, Peer{0x8000'0000}, Peer::none}) {
    const std::vector<Status> statuses{worker.send(peer, 1, {}).status(),
                                       worker.send_active(peer, 1, {}, {}).status(),
                                       worker.receive({.source = peer}, {}).status(),
                                       worker.probe({.source = peer}).status(),
                                       worker.claim({.source = peer}).status(),
                                       worker.connected(peer).status(),
                                       worker.close(peer).status(),
                                       worker.info(peer).status(),
                                       worker.lookup(peer).status(),
                                       worker.remove(peer)};
    EXPECT_EQ(statuses, std::vector(statuses.size(), Status::invalid_argument));
  }
}

// Only what `insert` has refused goes to `connect`, so a damaged locator is never dialled.
void expect_refused(Worker& worker, const Address& damaged) {
  const Error error = worker.insert(damaged).error();
  ASSERT_TRUE(error.status == Status::invalid_argument || error.status == Status::unsupported)
      << error.status;
  EXPECT_TRUE(is_error(error, error.status, "address"));
  EXPECT_EQ(worker.connect(damaged).status(), error.status);
}

TEST(PackedAddress, DamageToAnyBitOrTheLengthGetsAClearError) {
  Worker worker = make_worker();
  const Address whole = worker.address().value();
  for (std::size_t index = 0; index < whole.size(); ++index) {
    SCOPED_TRACE(index);
    expect_refused(worker, Address(whole.data(), &whole[index]));
    for (unsigned bit = 0; bit < 8; ++bit) {
      Address damaged = whole;
      damaged[index] ^= std::byte{1} << bit;
      expect_refused(worker, damaged);
    }
  }
  expect_refused(worker, Address(whole.size()));
  expect_refused(worker, pattern(mib, 1));
  EXPECT_EQ(worker.counter("endpoints").value(), 0U);
}

}  // namespace
}  // namespace keel::test
