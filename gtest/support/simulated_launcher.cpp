// Runs participants as simulated tasks, and carries their out-of-band messages in virtual time.
#include "support/simulated_launcher.hpp"

#include <deque>
#include <stdexcept>

#include "keel/sim.hpp"

namespace keel::test {
namespace {

// This exceeds the network's delay. So, as on one real host, a participant's packets arrive before
// its next out-of-band message.
constexpr Duration message_delay = std::chrono::microseconds(100);

class SimulatedChannel final : public OobChannel {
 public:
  SimulatedChannel(sim::World& world, std::deque<SimulatedChannel>& channels, std::size_t count)
      : world_(world), channels_(channels), index_(channels.size()), messages_(count) {}

  void post(std::size_t to, ConstBytes message) override {
    send(to, Bytes(message.begin(), message.end()));
  }

  std::optional<Bytes> take(std::size_t from, Worker* worker) override {
    std::deque<std::optional<Bytes>>& messages = messages_.at(from);
    const auto has_come = [&] { return !messages.empty(); };
    const TimePoint limit = world_.now() + 3 * wait_limit;
    if (worker == nullptr) world_.run_until(has_come, limit - world_.now());
    while (worker != nullptr && !has_come() && world_.now() < limit) {
      // This polls, because a `wake` could outlast this wait and end a later one of the test's.
      worker->wait(message_delay / 4 + (world_.now() + 3 * wait_limit - limit) / 8);
    }
    if (!has_come())
      throw std::runtime_error("no message came from participant " + std::to_string(from));
    std::optional<Bytes> message = messages.front();
    if (message) messages.pop_front();
    return message;
  }

  void retire() override {
    for (std::size_t to = 0; to < channels_.size(); ++to) send(to, std::nullopt);
  }

  void die(Worker& worker) override { worker = Worker(); }

 private:
  void send(std::size_t to, const std::optional<Bytes>& message) {
    world_.after(message_delay,
                 [this, to, message] { channels_.at(to).messages_.at(index_).push_back(message); });
  }

  sim::World& world_;
  std::deque<SimulatedChannel>& channels_;
  std::size_t index_;
  // One queue for each sender. An empty entry marks the end of its messages.
  std::vector<std::deque<std::optional<Bytes>>> messages_;
};

// Tests assume that a lane with room accepts a packet at once. The simulated eager limit follows
// the TCP setting, which tests set.
sim::NetworkOptions network_for(std::span<const Participant> participants) {
  sim::NetworkOptions network{.busy_chance = 0, .eager_limit_bytes = 32 * kib};
  for (const Setting& setting : participants.front().settings) {
    if (setting.name == "tcp_eager_limit") network.eager_limit_bytes = std::stoul(setting.value);
  }
  return network;
}

}  // namespace

void run_in_simulator(std::span<const Participant> participants) {
  std::deque<SimulatedChannel> channels;
  sim::World world(1, {.network = network_for(participants)});
  for (const Participant& participant : participants) {
    Worker& worker = world.add_worker(simulated_host(channels.size()), participant.settings);
    SimulatedChannel& oob = channels.emplace_back(world, channels, participants.size());
    world.spawn(worker, [&participant, &worker, &oob] {
      try {
        participant.body(worker, oob);
      } catch (const std::exception& error) {
        ADD_FAILURE() << error.what();
      }
      oob.retire();
    });
  }
  EXPECT_TRUE(world.run()) << "a participant hangs";
}

}  // namespace keel::test
