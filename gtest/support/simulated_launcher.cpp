// Runs parts as tasks of a simulated world, and carries their notes in virtual time.
#include "support/simulated_launcher.hpp"

#include <deque>
#include <stdexcept>

#include "keel/sim.hpp"

namespace keel::test {
namespace {

// As on one real host, what a part has sent has arrived by the time that its next note does.
constexpr Duration note_delay = std::chrono::microseconds(100);

class SimulatedChannel final : public OobChannel {
 public:
  SimulatedChannel(sim::World& world, std::deque<SimulatedChannel>& channels, std::size_t count)
      : world_(world), channels_(channels), index_(channels.size()), notes_(count) {}

  void post(std::size_t to, ConstBytes note) override { send(to, Bytes(note.begin(), note.end())); }

  std::optional<Bytes> take(std::size_t from, Worker* worker) override {
    std::deque<std::optional<Bytes>>& notes = notes_.at(from);
    const auto has_come = [&] { return !notes.empty(); };
    const TimePoint limit = world_.now() + 3 * wait_limit;
    if (worker == nullptr) world_.run_until(has_come, limit - world_.now());
    while (worker != nullptr && !has_come() && world_.now() < limit) {
      // A wake-up could outlast this wait and end one of the test's, so it looks now and then.
      worker->wait(note_delay / 4 + (world_.now() + 3 * wait_limit - limit) / 8);
    }
    if (!has_come()) throw std::runtime_error("no note came from part " + std::to_string(from));
    std::optional<Bytes> note = notes.front();
    if (note) notes.pop_front();
    return note;
  }

  void retire() override {
    for (std::size_t to = 0; to < channels_.size(); ++to) send(to, std::nullopt);
  }

  void die(Worker& worker) override { worker = Worker(); }

 private:
  void send(std::size_t to, const std::optional<Bytes>& note) {
    world_.after(note_delay,
                 [this, to, note] { channels_.at(to).notes_.at(index_).push_back(note); });
  }

  sim::World& world_;
  std::deque<SimulatedChannel>& channels_;
  std::size_t index_;
  // By sender. An empty one ends them.
  std::vector<std::deque<std::optional<Bytes>>> notes_;
};

// Tests count on a lane with room to take a packet at once. They set its limit as they do TCP's.
sim::NetworkOptions network_for(std::span<const Participant> parts) {
  sim::NetworkOptions network{.busy_chance = 0, .eager_limit_bytes = 32 * kib};
  for (const Setting& setting : parts.front().settings) {
    if (setting.name == "tcp_eager_limit") network.eager_limit_bytes = std::stoul(setting.value);
  }
  return network;
}

}  // namespace

void run_in_simulator(std::span<const Participant> parts) {
  std::deque<SimulatedChannel> channels;
  sim::World world(1, {.network = network_for(parts)});
  for (const Participant& part : parts) {
    Worker& worker = world.add_worker(simulated_host(channels.size()), part.settings);
    SimulatedChannel& oob = channels.emplace_back(world, channels, parts.size());
    world.spawn(worker, [&part, &worker, &oob] {
      try {
        part.body(worker, oob);
      } catch (const std::exception& error) {
        ADD_FAILURE() << error.what();
      }
      oob.retire();
    });
  }
  EXPECT_TRUE(world.run()) << "a part hangs";
}

}  // namespace keel::test
