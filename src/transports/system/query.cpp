// What this host offers a worker: NUMA nodes and transports.
#include <numa.h>
#include <unistd.h>

#include <algorithm>
#include <memory>
#include <numeric>

#include "transports/ib/transport.hpp"
#include "transports/shm/transport.hpp"
#include "transports/system/system.hpp"
#include "transports/tcp/transport.hpp"

namespace keel {
namespace {

NumaNode whole_host() {
  NumaNode node;
  node.memory_bytes = std::max(sysconf(_SC_PHYS_PAGES), 0L) * sysconf(_SC_PAGESIZE);
  node.cpus.resize(std::max(sysconf(_SC_NPROCESSORS_CONF), 1L));
  std::iota(node.cpus.begin(), node.cpus.end(), 0);
  return node;
}

NumaNode describe_node(int id) {
  NumaNode node{id, static_cast<std::uint64_t>(std::max(numa_node_size64(id, nullptr), 0LL))};
  const std::unique_ptr<bitmask, void (*)(bitmask*)> cpus(numa_allocate_cpumask(),
                                                          numa_bitmask_free);
  if (numa_node_to_cpus(id, cpus.get()) != 0) return node;
  for (unsigned cpu = 0; cpu < cpus->size; ++cpu) {
    if (numa_bitmask_isbitset(cpus.get(), cpu) != 0) node.cpus.push_back(static_cast<int>(cpu));
  }
  return node;
}

}  // namespace

std::vector<NumaNode> numa_nodes() {
  std::vector<NumaNode> nodes;
  // Without /sys the set of nodes is empty, and libnuma would print warnings about each.
  const int last = numa_available() < 0 ? -1 : numa_max_node();
  for (int id = 0; id <= last; ++id) {
    if (numa_bitmask_isbitset(numa_nodes_ptr, id) != 0) nodes.push_back(describe_node(id));
  }
  if (nodes.empty()) nodes.push_back(whole_host());
  return nodes;
}

std::vector<TransportInfo> detail::query_transports(const Config& config) {
  return {{"self", true, "it carries what a worker sends to itself"},
          shm::query(config),
          ib::query(config),
          tcp::query(config)};
}

}  // namespace keel
