// Many workers in few processes, to be the peers of the one that is measured.
#pragma once

#include <cstddef>
#include <vector>

#include "perf/growth/workers.hpp"

namespace keel::perf {

/// One process's share of the workers. Each worker echoes the active messages that it receives.
class EchoPeers {
 public:
  static constexpr std::size_t long_ping_bytes = 1024;
  static constexpr HandlerId echo = 1;

  /// How many processes `size` workers need, given the limit on descriptors for each process.
  [[nodiscard]] static std::size_t process_count(std::size_t size);

  /// The workers publish their addresses at indexes below `size`.
  EchoPeers(const GrowthConfig& config, const AddressExchange& addresses, std::size_t size,
            std::size_t process);
  EchoPeers(const EchoPeers&) = delete;
  EchoPeers& operator=(const EchoPeers&) = delete;
  ~EchoPeers();

  /// Drives the workers that have events, until the whole group has reached a barrier.
  void serve_until_barrier(ProcessGroup& group);

 private:
  void serve();

  std::vector<Worker> workers_;
  int epoll_;
};

/// Connects at once to the workers at the first `size` addresses, and waits for them all.
std::vector<Endpoint> connect_to_all(Worker& worker, const AddressExchange& addresses,
                                     std::size_t size);

/// Waits until all of the endpoints are connected.
void await_connections(Worker& worker, const std::vector<Endpoint>& endpoints);

/// Sends a message to each of the peers, and waits for the echoes.
void ping_all(Worker& worker, const std::vector<Endpoint>& peers, std::size_t size_bytes = 8);

}  // namespace keel::perf
