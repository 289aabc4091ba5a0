// How long one worker takes to connect many endpoints that it asks for at once. Each sample has
// new processes, whose start is not timed.
#include <fmt/core.h>

#include <algorithm>

#include "perf/growth/echo_peers.hpp"

namespace keel::perf {
namespace {

using Connect = std::function<std::vector<Endpoint>(Worker&)>;

// Rank 0 connects between two barriers, and the other ranks `serve` until the second one.
Sample time_connecting(const GrowthConfig& config, ProcessGroup& group, const Connect& connect,
                       const std::function<void(std::size_t)>& serve) {
  const Shared<Sample> sample;
  group.run([&](std::size_t rank) {
    pin_to_cpu(config.cpus[rank == 0 ? 0 : 1]);
    if (rank > 0) return serve(rank - 1);
    Worker worker = make_worker(config);
    group.barrier();
    const auto start = Clock::now();
    const std::vector<Endpoint> endpoints = connect(worker);
    sample[0] = {microseconds_since(start) / 1000, endpoints.size()};
    for (const Endpoint endpoint : endpoints) require_transport(config, worker, endpoint);
    group.barrier();
  });
  return sample[0];
}

Sample connect_by_address(const GrowthConfig& config, std::size_t count) {
  const AddressExchange addresses(count);
  ProcessGroup group(1 + EchoPeers::process_count(count));
  return time_connecting(
      config, group, [&](Worker& worker) { return connect_to_all(worker, addresses, count); },
      [&](std::size_t process) {
        EchoPeers peers(config, addresses, count, process);
        group.barrier();
        peers.serve_until_barrier(group);
      });
}

Sample connect_by_listener(const GrowthConfig& config, std::size_t count) {
  const Shared<std::uint16_t> port;
  ProcessGroup group(2);
  const auto connect = [&](Worker& worker) {
    const std::string host_port = fmt::format("127.0.0.1:{}", port[0]);
    std::vector<Endpoint> endpoints(count);
    for (Endpoint& endpoint : endpoints) endpoint = worker.connect(host_port).value();
    await_connections(worker, endpoints);
    return endpoints;
  };
  return time_connecting(config, group, connect, [&](std::size_t) {
    Worker worker = make_worker(config);
    port[0] = worker.port(worker.listen("127.0.0.1:0").value()).value();
    group.barrier();
    group.barrier([&] { worker.wait(std::chrono::milliseconds(5)); });
  });
}

}  // namespace

void connect_many(const GrowthConfig& config) {
  const std::size_t tenth = std::max<std::size_t>(config.count / 10, 1);
  const auto compare = [&](const char* name, Sample (*connect)(const GrowthConfig&, std::size_t)) {
    config.report(alternate(
        config, name, "ms", [&] { return connect(config, config.count); },
        [&] { return connect(config, tenth); }));
  };
  compare("addresses", connect_by_address);
  compare("listener", connect_by_listener);
}

}  // namespace keel::perf
