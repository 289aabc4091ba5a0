// What sleeping costs: the time to wake, beside that of a blocking socket, and an idle worker's
// load.
#include <ctime>

#include "perf/growth/player.hpp"
#include "perf/sockets.hpp"

namespace keel::perf {
namespace {

// Long enough for a worker with the default `spin_time` to have gone to sleep.
constexpr std::chrono::microseconds sleepy_pause{150};
constexpr std::chrono::microseconds idle_time_per_iteration{250};

void socket_rally(const Socket& socket, bool leads, Socket::Waiting waiting) {
  std::array<std::byte, 8> word{};
  if (leads) socket.send(word, waiting);
  socket.receive(word, waiting);
  if (!leads) socket.send(word, waiting);
}

// The mean time of `rally`, which the side that leads starts after `pause`.
Sample time_rallies(std::uint64_t iterations, Duration pause, const std::function<void()>& rally) {
  rally();
  double total_us = 0;
  for (std::uint64_t iteration = 0; iteration < iterations; ++iteration) {
    auto start = Clock::now();
    for (const auto due = start + pause; start < due;) start = Clock::now();
    rally();
    total_us += microseconds_since(start);
  }
  return {total_us / static_cast<double>(iterations), iterations};
}

// Half a round trip in which both sides sleep at once, with no spinning first.
Finding time_sleepers(const Trial& trial, Player& player, const Socket& socket, bool leads) {
  const auto halved = [&](const std::function<void()>& rally) {
    const Sample whole = time_rallies(trial.iterations, {}, rally);
    return Sample{whole.value / 2, whole.checked};
  };
  return alternate(
      trial, "both-sleep", "µs", [&] { return halved([&] { player.rally(1, {.sleeps = true}); }); },
      [&] { return halved([&] { socket_rally(socket, leads, Socket::Waiting::block); }); });
}

// A whole round trip from a side that spins to one that has had the time to fall asleep.
Finding time_waking(const Trial& trial, Player& player, const Socket& socket, bool leads) {
  const auto paused = [&](const std::function<void()>& rally) {
    return time_rallies(trial.iterations / 4 + 1, leads ? sleepy_pause : Duration(), rally);
  };
  const auto waiting = leads ? Socket::Waiting::spin : Socket::Waiting::block;
  return alternate(
      trial, "after-pause", "µs",
      [&] { return paused([&] { player.rally(1, {.sleeps = !leads}); }); },
      [&] { return paused([&] { socket_rally(socket, leads, waiting); }); });
}

// The share of a core that the whole process uses, while its connected worker waits in vain.
Finding measure_idle_load(const Trial& trial, Worker& worker) {
  const auto start = Clock::now();
  const std::clock_t used_before = std::clock();
  const Status status =
      worker.wait_until([] { return false; }, trial.iterations * idle_time_per_iteration);
  const double used_us = 1e6 * static_cast<double>(std::clock() - used_before) / CLOCKS_PER_SEC;
  if (status != Status::timed_out) fail("waiting", status);
  return {"idle", "% of a core", {100 * used_us / microseconds_since(start)}, {}, 1};
}

}  // namespace

void wake_from_sleep(const Trial& trial) {
  const auto ends =
      Socket::pair(trial.transport == "shm" ? Socket::Family::local : Socket::Family::tcp);
  const Board seats(4);
  Crew crew(2);
  crew.run([&](std::size_t rank) {
    pin_to_cpu(trial.cpus[rank]);
    const bool leads = rank == 0;
    Worker never_spins = make_context(trial, {{"spin_time", "0"}}).create_worker().value();
    Player sleeper(trial, std::move(never_spins), seats, rank);
    Player ordinary(trial, make_worker(trial), seats, 2 + rank);
    const std::array findings = {time_sleepers(trial, sleeper, ends[rank], leads),
                                 time_waking(trial, ordinary, ends[rank], leads),
                                 measure_idle_load(trial, ordinary.worker())};
    crew.meet();
    if (!leads) return;
    for (const Finding& finding : findings) trial.report(finding);
  });
}

}  // namespace keel::perf
