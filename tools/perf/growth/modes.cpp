// What it adds to a ping-pong if operations have deadlines, or messages come before their receives.
#include "perf/growth/ping_pong.hpp"

namespace keel::perf {
namespace {

void compare_with_plain(const GrowthConfig& config, const PingPong::Mode& mode) {
  const AddressExchange addresses(2);
  ProcessGroup group(2);
  group.run([&](std::size_t rank) {
    pin_to_cpu(config.cpus[rank]);
    PingPong ping_pong(config, make_worker(config), addresses, rank);
    const Measurement measurement = alternate(
        config, "latency", "µs", [&] { return ping_pong.measure(config.iterations, mode); },
        [&] { return ping_pong.measure(config.iterations, {}); });
    group.barrier();
    if (rank == 0) config.report(measurement);
  });
}

}  // namespace

void ping_pong_with_deadlines(const GrowthConfig& config) {
  compare_with_plain(config, {.sets_deadlines = true});
}

void ping_pong_unexpected(const GrowthConfig& config) {
  compare_with_plain(config, {.probes = true});
}

}  // namespace keel::perf
