// Many workers in few processes, to be the peers of the one that is measured.
#pragma once

#include <cstddef>
#include <vector>

#include "perf/growth/workers.hpp"

namespace keel::perf {

/// One process's part of a crowd. Each worker sends back the active messages that it gets.
class Crowd {
 public:
  static constexpr std::size_t long_call_bytes = 1024;
  static constexpr HandlerId echo = 1;

  /// How many processes a crowd of `size` needs, each keeping inside its limit on descriptors.
  [[nodiscard]] static std::size_t parts(std::size_t size);

  /// The crowd's addresses are the board's first `size`.
  Crowd(const Trial& trial, const Board& board, std::size_t size, std::size_t part);
  Crowd(const Crowd&) = delete;
  Crowd& operator=(const Crowd&) = delete;
  ~Crowd();

  /// Drives the workers that have something to do, until the whole crew has come to a meeting.
  void serve_until_meeting(Crew& crew);

 private:
  void serve();

  std::vector<Worker> workers_;
  int epoll_;
};

/// Connects to the board's first `size` workers at once, and waits for them all.
std::vector<Endpoint> connect_to_crowd(Worker& worker, const Board& board, std::size_t size);

/// Waits until all of the endpoints are connected.
void await_connections(Worker& worker, const std::vector<Endpoint>& endpoints);

/// Sends an 8-byte message to each of the crowd's workers, and waits for the echoes.
void call_the_roll(Worker& worker, const std::vector<Endpoint>& crowd, std::size_t size_bytes = 8);

}  // namespace keel::perf
