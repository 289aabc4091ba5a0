// What sleeping costs: the time to wake, beside that of a blocking socket, and an idle worker's
// load.
#include <ctime>

#include "perf/growth/ping_pong.hpp"
#include "perf/sockets.hpp"

namespace keel::perf {
namespace {

// Long enough for a worker with the default `spin_time` to have gone to sleep.
constexpr std::chrono::microseconds time_to_fall_asleep{150};
constexpr std::chrono::microseconds idle_time_per_iteration{250};

void socket_round_trip(const Socket& socket, bool initiates, Socket::Waiting waiting) {
  std::array<std::byte, 8> word{};
  if (initiates) socket.send(word, waiting);
  socket.receive(word, waiting);
  if (!initiates) socket.send(word, waiting);
}

// The mean time of `round_trip`, which the initiator starts after `pause`.
Sample time_round_trips(std::uint64_t iterations, Duration pause,
                        const std::function<void()>& round_trip) {
  round_trip();
  double total_us = 0;
  for (std::uint64_t iteration = 0; iteration < iterations; ++iteration) {
    auto start = Clock::now();
    for (const auto due = start + pause; start < due;) start = Clock::now();
    round_trip();
    total_us += microseconds_since(start);
  }
  return {total_us / static_cast<double>(iterations), iterations};
}

// Half a round trip in which both sides sleep at once, with no spinning first.
Measurement time_sleepers(const GrowthConfig& config, PingPong& ping_pong, const Socket& socket,
                          bool initiates) {
  const auto halved = [&](const std::function<void()>& round_trip) {
    const Sample whole = time_round_trips(config.iterations, {}, round_trip);
    return Sample{whole.value / 2, whole.checked};
  };
  return alternate(
      config, "both-sleep", "µs",
      [&] { return halved([&] { ping_pong.round_trip(1, {.sleeps = true}); }); },
      [&] {
        return halved([&] { socket_round_trip(socket, initiates, Socket::Waiting::block); });
      });
}

// A whole round trip from a side that spins to one that has had the time to fall asleep.
Measurement time_waking(const GrowthConfig& config, PingPong& ping_pong, const Socket& socket,
                        bool initiates) {
  const auto paused = [&](const std::function<void()>& round_trip) {
    return time_round_trips(config.iterations / 4 + 1, initiates ? time_to_fall_asleep : Duration(),
                            round_trip);
  };
  const auto waiting = initiates ? Socket::Waiting::spin : Socket::Waiting::block;
  return alternate(
      config, "after-pause", "µs",
      [&] { return paused([&] { ping_pong.round_trip(1, {.sleeps = !initiates}); }); },
      [&] { return paused([&] { socket_round_trip(socket, initiates, waiting); }); });
}

// The share of a core that the process uses while its connected worker waits with no traffic.
Measurement measure_idle_load(const GrowthConfig& config, Worker& worker) {
  const auto start = Clock::now();
  const std::clock_t used_before = std::clock();
  const Status status =
      worker.wait_until([] { return false; }, config.iterations * idle_time_per_iteration);
  const double used_us = 1e6 * static_cast<double>(std::clock() - used_before) / CLOCKS_PER_SEC;
  if (status != Status::timed_out) fail("waiting", status);
  return {"idle", "% of a core", {100 * used_us / microseconds_since(start)}, {}, 1};
}

}  // namespace

void wake_from_sleep(const GrowthConfig& config) {
  const auto ends =
      Socket::pair(config.transport == "shm" ? Socket::Family::local : Socket::Family::tcp);
  const AddressExchange addresses(4);
  ProcessGroup group(2);
  group.run([&](std::size_t rank) {
    pin_to_cpu(config.cpus[rank]);
    const bool initiates = rank == 0;
    Worker never_spins = make_context(config, {{"spin_time", "0"}}).create_worker().value();
    PingPong sleeper(config, std::move(never_spins), addresses, rank);
    PingPong ordinary(config, make_worker(config), addresses, 2 + rank);
    const std::array measurements = {time_sleepers(config, sleeper, ends[rank], initiates),
                                     time_waking(config, ordinary, ends[rank], initiates),
                                     measure_idle_load(config, ordinary.worker())};
    group.barrier();
    if (!initiates) return;
    for (const Measurement& measurement : measurements) config.report(measurement);
  });
}

}  // namespace keel::perf
