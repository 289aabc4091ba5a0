// The address table with duplicate entries, with changed addresses, and at scale.
#include <ctime>

#include "core/fixture.hpp"

namespace keel::detail::scripted {
namespace {

// The scripted transport has one route, which is named by the locator's byte.
class MovedWorker : public testing::Test {
 protected:
  MovedWorker() {
    rig.platform->tcp.parse_locator = [](ConstBytes locator) {
      const auto letter = static_cast<char>(locator.front());
      return std::vector<Route>{{{locator.front()}, std::string("place ") + letter}};
    };
  }
  [[nodiscard]] Address at(char place) const {
    return pack_address({other, {{TransportId::tcp, {static_cast<std::byte>(place)}}}});
  }
  /// Fails every lane, and returns the error, which names the routes in the order dialled.
  std::string fail_routes(Target target) {
    const auto& dialed = rig.platform->tcp.dialed;
    while (!dialed.back()->closed) Party(rig, dialed.back()).fail(Status::unreachable);
    return rig.worker.info(target)->error.message;
  }

  Rig rig;
  Identity other = identity_of(1);
};

TEST_F(MovedWorker, AnOlderEntryTriesTheLaterAddressFirst) {
  const Peer peer = rig.worker.insert(at('a')).value();
  ASSERT_TRUE(rig.worker.insert(at('b')));
  (void)rig.worker.connected(peer);
  const std::string tried = fail_routes(peer);
  EXPECT_LT(tried.find("place b"), tried.find("place a")) << tried;
  EXPECT_EQ(rig.platform->tcp.dialed.size(), 2U);
  EXPECT_EQ(rig.worker.lookup(peer).value(), at('a'));
}

TEST_F(MovedWorker, AnEndpointThatIsConnectingTriesALaterAddressAtOnce) {
  const Endpoint endpoint = rig.worker.connect(at('a')).value();
  EXPECT_EQ(rig.worker.connect(at('a')).value(), endpoint);
  EXPECT_EQ(rig.platform->tcp.dialed.size(), 1U);
  EXPECT_EQ(rig.worker.connect(at('b')).value(), endpoint);
  ASSERT_TRUE(rig.worker.insert(at('c')));
  ASSERT_EQ(rig.platform->tcp.dialed.size(), 3U);
  Party party(rig, rig.platform->tcp.dialed.back());
  party.challenge(other.incarnation);
  party.say(party.make_accept(other.secret));
  EXPECT_EQ(rig.worker.info(endpoint)->state, EndpointState::open);
}

TEST(DuplicateEntries, TheLowestThatIsLeftNamesTheWorker) {
  Rig rig;
  const Party party = Party::connected(rig, 1);
  for (int count = 0; count < 5; ++count)
    ASSERT_TRUE(rig.worker.insert(address_of(identity_of(1))));
  const std::array<std::pair<Peer, Peer>, 5> steps{{{Peer{1}, Peer{0}},
                                                    {Peer{0}, Peer{2}},
                                                    {Peer{4}, Peer{2}},
                                                    {Peer{2}, Peer{3}},
                                                    {Peer{3}, Peer::none}}};
  for (const auto& [removed, name] : steps) {
    ASSERT_EQ(rig.worker.remove(removed), Status::ok);
    EXPECT_EQ(rig.worker.info(party.endpoint)->peer, name);
  }
}

// Sixteen times the work takes 256 times as long if the cost is quadratic. `trial` does `count`
// pieces of work and returns the processor time that matters.
void expect_linear(std::uint32_t count, const std::function<std::clock_t(std::uint32_t)>& trial) {
  std::clock_t few = 0;
  for (int round = 0; round < 4; ++round) few += trial(count / 16);
  EXPECT_LT(trial(count), 20 * few + CLOCKS_PER_SEC / 50);
}

Address numbered_address(std::uint32_t number) {
  Identity identity = identity_of(1);
  std::ranges::copy(bytes_of(number), identity.incarnation.begin());
  return address_of(identity);
}

TEST(TableCost, RemovingDuplicatesIsLinear) {
  expect_linear(64'000, [](std::uint32_t count) {
    Rig rig;
    const Address address = numbered_address(0);
    for (std::uint32_t index = 0; index < count; ++index) (void)rig.worker.insert(address);
    const std::clock_t start = std::clock();
    for (std::uint32_t index = 0; index < count; ++index) {
      EXPECT_EQ(rig.worker.remove(Peer{index}), Status::ok);
    }
    return std::clock() - start;
  });
}

TEST(TableCost, ClosingAndRemovingIsLinear) {
  expect_linear(12'800, [](std::uint32_t count) {
    Rig rig;
    for (std::uint32_t index = 0; index < count; ++index) {
      (void)rig.worker.send(rig.worker.insert(numbered_address(index)).value(), 1, {});
    }
    const std::clock_t start = std::clock();
    for (std::uint32_t index = 0; index < count; ++index) {
      (void)rig.worker.close(Peer{index});
      EXPECT_EQ(rig.worker.remove(Peer{index}), Status::ok);
    }
    return std::clock() - start;
  });
}

}  // namespace
}  // namespace keel::detail::scripted
