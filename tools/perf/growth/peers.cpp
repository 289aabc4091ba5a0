// What idle peers cost: in the latency to an active peer, and in memory.
#include "perf/growth/echo_peers.hpp"
#include "perf/growth/ping_pong.hpp"

namespace keel::perf {
namespace {

constexpr std::size_t addresses_per_peer = 10;
// With the default iterations, the total is long enough for idle rings to release their pages.
constexpr std::chrono::milliseconds idle_per_iteration{70};

void report_memory(const GrowthConfig& config, std::string name, std::size_t before_bytes,
                   std::size_t count) {
  const double growth = static_cast<double>(resident_bytes()) - static_cast<double>(before_bytes);
  config.report({std::move(name), "bytes", {growth / static_cast<double>(count)}, {}, count});
}

void measure_address_memory(const GrowthConfig& config) {
  const std::size_t count = addresses_per_peer * config.count;
  const AddressExchange addresses(count);
  ProcessGroup(2).run([&](std::size_t rank) {
    const Context context = make_context(config);
    if (rank == 1) {
      for (std::size_t index = 0; index < count; ++index) {
        Worker temporary = context.create_worker().value();
        addresses.publish(index, temporary);
      }
      return;
    }
    Worker worker = context.create_worker().value();
    // This makes the shared addresses and the code resident before the measurement starts.
    for (std::size_t index = 0; index < count; ++index) {
      require_ok(check_address(addresses.lookup(index)), "checking an address");
    }
    const std::size_t before_bytes = resident_bytes();
    for (std::size_t index = 0; index < count; ++index) {
      require_equal(static_cast<std::uint64_t>(worker.insert(addresses.lookup(index)).value()),
                    index);
    }
    report_memory(config, "address", before_bytes, count);
  });
}

void measure_endpoint_memory(const GrowthConfig& config, const AddressExchange& addresses) {
  Worker worker = make_worker(config);
  for (std::size_t index = 0; index < config.count; ++index) (void)addresses.lookup(index);
  const std::size_t before_bytes = resident_bytes();
  const std::vector<Endpoint> peers = connect_to_all(worker, addresses, config.count);
  for (const Endpoint endpoint : peers) require_transport(config, worker, endpoint);
  ping_all(worker, peers);
  report_memory(config, "peer", before_bytes, peers.size());
  for (std::uint64_t call = 0; call < config.iterations; ++call) {
    ping_all(worker, peers, EchoPeers::long_ping_bytes);
  }
  report_memory(config, "peer-while-busy", before_bytes, peers.size());
  (void)worker.wait_until([] { return false; }, config.iterations * idle_per_iteration);
  report_memory(config, "peer-after-traffic", before_bytes, peers.size());
}

}  // namespace

// Both sides of the ping-pong are connected to all idle peers, and have had a message from each.
void ping_pong_among_idle_peers(const GrowthConfig& config) {
  const AddressExchange pairs(4);
  const AddressExchange addresses(config.count);
  ProcessGroup group(2 + EchoPeers::process_count(config.count));
  group.run([&](std::size_t rank) {
    if (rank >= 2) {
      EchoPeers peers(config, addresses, config.count, rank - 2);
      peers.serve_until_barrier(group);
      return group.barrier();
    }
    pin_to_cpu(config.cpus[rank]);
    PingPong alone(config, make_worker(config), pairs, rank);
    PingPong with_peers(config, make_worker(config), pairs, 2 + rank);
    const std::vector<Endpoint> peers =
        connect_to_all(with_peers.worker(), addresses, config.count);
    ping_all(with_peers.worker(), peers);
    group.barrier();
    const Measurement measurement = alternate(
        config, "latency", "µs", [&] { return with_peers.measure(config.iterations, {}); },
        [&] { return alone.measure(config.iterations, {}); });
    for (const Endpoint endpoint : peers) require_transport(config, with_peers.worker(), endpoint);
    group.barrier();
    if (rank == 0) config.report(measurement);
  });
}

void measure_peer_memory(const GrowthConfig& config) {
  const AddressExchange addresses(config.count);
  ProcessGroup group(1 + EchoPeers::process_count(config.count));
  group.run([&](std::size_t rank) {
    if (rank > 0)
      return EchoPeers(config, addresses, config.count, rank - 1).serve_until_barrier(group);
    measure_endpoint_memory(config, addresses);
    group.barrier();
  });
  measure_address_memory(config);
}

}  // namespace keel::perf
