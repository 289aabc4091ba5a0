// Peers that have gone idle do not keep the credit that others need.
#include "promise/workers.hpp"

namespace keel::test {
namespace {

class Credit : public Workers {
 protected:
  static constexpr std::size_t message_bytes = 30'000;

  /// Sends a burst that the server receives at once, and returns how many could not be eager.
  std::uint64_t burst(Worker& client, Endpoint peer, int messages) {
    const std::uint64_t before = count(client, "budget_fallbacks");
    std::vector<Request> receives;
    std::vector<Request> sends;
    for (int each = 0; each < messages; ++each) {
      receives.push_back(server.receive({.tag = 1}, room));
      sends.push_back(client.send(peer, 1, data));
    }
    for (const Request each : receives) EXPECT_EQ(status(server, each), Status::ok);
    for (const Request each : sends) EXPECT_EQ(status(client, each), Status::ok);
    return count(client, "budget_fallbacks") - before;
  }
  /// Lets three peers gather eager credit until the server's pool is empty.
  void exhaust_pool() {
    for (int each = 0; each < 3; ++each) {
      Worker& client = add_worker();
      (void)burst(client, connect_pair(client, server).first, 300);
    }
  }

  Worker& server = add_worker({{"unexpected_bytes", "4MiB"}});
  Bytes& data = buffer(message_bytes);
  Bytes& room = buffer(message_bytes);
};
KEEL_ON_EACH_TRANSPORT(Credit);

TEST_P(Credit, ANewPeersSmallSendIsEagerWhileTheOthersCompute) {
  exhaust_pool();
  std::deque<Worker> computing;
  for (; workers.size() > 1; workers.pop_back()) computing.push_back(std::move(workers.back()));
  Worker& late = add_worker();
  EXPECT_EQ(status(late, late.send(connect_pair(late, server).first, 2, buffer(3000))), Status::ok);
}

TEST_P(Credit, ANewPeerGetsWhatIdlePeersHaveNotUsed) {
  exhaust_pool();
  Worker& late = add_worker();
  const Endpoint peer = connect_pair(late, server).first;
  drive_until([&] { return burst(late, peer, 20) == 0; });
}

TEST_P(Credit, APeerBudgetSetsHowMuchIsEagerFromTheStart) {
  for (const auto& [budget, eager_count] : {std::pair("4MiB", 138), std::pair("0", 0)}) {
    Worker& receiver = add_worker({{"unexpected_bytes", "1TiB"}, {"peer_budget", budget}});
    Worker& client = add_worker();
    const Endpoint peer = connect_pair(client, receiver).first;
    for (int each = 0; each < eager_count; ++each)
      EXPECT_EQ(status(client, client.send(peer, 1, data)), Status::ok);
    EXPECT_TRUE(client.send(peer, 1, data).pending());
    drive_until([&] { return count(client, "budget_fallbacks") == 1; });
  }
}

}  // namespace
}  // namespace keel::test
