// How long one worker takes to connect many endpoints that it asks for at once. Each sample has
// new processes, whose start is not timed.
#include <fmt/core.h>

#include <algorithm>

#include "perf/growth/crowd.hpp"

namespace keel::perf {
namespace {

using Connect = std::function<std::vector<Endpoint>(Worker&)>;

// The first of the crew connects between two meetings, and the others `serve` until the second.
Sample time_connecting(const Trial& trial, Crew& crew, const Connect& connect,
                       const std::function<void(std::size_t)>& serve) {
  const Shared<Sample> sample;
  crew.run([&](std::size_t rank) {
    pin_to_cpu(trial.cpus[rank == 0 ? 0 : 1]);
    if (rank > 0) return serve(rank - 1);
    Worker worker = make_worker(trial);
    crew.meet();
    const auto start = Clock::now();
    const std::vector<Endpoint> endpoints = connect(worker);
    sample[0] = {microseconds_since(start) / 1000, endpoints.size()};
    for (const Endpoint endpoint : endpoints) require_transport(trial, worker, endpoint);
    crew.meet();
  });
  return sample[0];
}

Sample connect_by_address(const Trial& trial, std::size_t count) {
  const Board board(count);
  Crew crew(1 + Crowd::parts(count));
  return time_connecting(
      trial, crew, [&](Worker& worker) { return connect_to_crowd(worker, board, count); },
      [&](std::size_t part) {
        Crowd crowd(trial, board, count, part);
        crew.meet();
        crowd.serve_until_meeting(crew);
      });
}

Sample connect_by_listener(const Trial& trial, std::size_t count) {
  const Shared<std::uint16_t> port;
  Crew crew(2);
  const auto connect = [&](Worker& worker) {
    const std::string host_port = fmt::format("127.0.0.1:{}", port[0]);
    std::vector<Endpoint> endpoints(count);
    for (Endpoint& endpoint : endpoints) endpoint = worker.connect(host_port).value();
    await_connections(worker, endpoints);
    return endpoints;
  };
  return time_connecting(trial, crew, connect, [&](std::size_t) {
    Worker worker = make_worker(trial);
    port[0] = worker.port(worker.listen("127.0.0.1:0").value()).value();
    crew.meet();
    crew.meet([&] { worker.wait(std::chrono::milliseconds(5)); });
  });
}

}  // namespace

void connect_many(const Trial& trial) {
  const std::size_t tenth = std::max<std::size_t>(trial.count / 10, 1);
  const auto compare = [&](const char* name, Sample (*connect)(const Trial&, std::size_t)) {
    trial.report(alternate(
        trial, name, "ms", [&] { return connect(trial, trial.count); },
        [&] { return connect(trial, tenth); }));
  };
  compare("addresses", connect_by_address);
  compare("listener", connect_by_listener);
}

}  // namespace keel::perf
