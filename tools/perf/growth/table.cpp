// The table of the tests of growth, and their rounds.
#include "perf/growth/table.hpp"

#include <array>
#include <utility>

namespace keel::perf {
namespace {

constexpr std::array growth_table = {
    GrowthTest{"match", "N queued receives or messages, matched in reverse, against 10", 100'000, 0,
               3, match_in_deep_queues},
    GrowthTest{"unexpected", "ping-pong in which each message is probed for, against posted", 0,
               5000, 9, ping_pong_unexpected},
    GrowthTest{"idle-peers", "ping-pong with N idle peers, against none", 1000, 5000, 9,
               ping_pong_among_idle_peers},
    GrowthTest{"peer-memory", "resident bytes for each of N peers, and of 10 N addresses", 1000,
               100, 0, measure_peer_memory},
    GrowthTest{"connect", "connecting N endpoints at once, against a tenth of them", 10'000, 0, 1,
               connect_many},
    GrowthTest{"all-to-all", "N / 4 and N processes that wait, against blocking sockets", 64, 3, 5,
               exchange_all_to_all},
    GrowthTest{"incast", "N senders to a slow receiver: their shares, and its memory", 64, 1000, 0,
               send_to_slow_receiver},
    GrowthTest{"beside-bulk", "ping-pong beside a transfer of N MiB, against none", 1024, 0, 3,
               ping_pong_beside_bulk},
    GrowthTest{"wake", "waking from sleep, against blocking sockets; an idle worker's load", 0,
               1000, 5, wake_from_sleep},
    GrowthTest{"threads", "workers in two threads, and thread-safe ones, against plain ones", 0,
               5000, 9, ping_pong_in_threads},
    GrowthTest{"deadlines", "ping-pong with a deadline on every operation, against none", 0, 10'000,
               9, ping_pong_with_deadlines},
};

}  // namespace

std::span<const GrowthTest> growth_tests() noexcept { return growth_table; }

const GrowthTest* find_growth_test(std::string_view name) noexcept {
  for (const GrowthTest& test : growth_table) {
    if (test.name == name) return &test;
  }
  return nullptr;
}

Measurement alternate(const GrowthConfig& config, std::string name, std::string_view unit,
                      const Sampler& figure, const Sampler& baseline) {
  Measurement measurement{std::move(name), unit};
  for (std::size_t round = 0; round < config.rounds; ++round) {
    if (round % 2 == 0) measurement.baselines.push_back(baseline().value);
    const Sample sample = figure();
    measurement.figures.push_back(sample.value);
    measurement.checked += sample.checked;
    if (round % 2 == 1) measurement.baselines.push_back(baseline().value);
  }
  return measurement;
}

}  // namespace keel::perf
