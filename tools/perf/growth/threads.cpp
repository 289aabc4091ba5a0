// What threads cost: workers of one context in two threads, and the lock of a thread-safe worker.
#include <future>
#include <optional>

#include "perf/growth/player.hpp"

namespace keel::perf {
namespace {

// Runs `work(1)` in a second thread on the second CPU, and `work(0)` in this one.
Sample in_two_threads(const Trial& trial, const std::function<Sample(std::size_t)>& work) {
  // A failure ends the process at once, since the other thread may be waiting for this one.
  const auto or_exit = [&](std::size_t rank) {
    Sample sample;
    const int status = report_errors("keel-perf", [&] {
      pin_to_cpu(trial.cpus[rank]);
      sample = work(rank);
    });
    if (status != EXIT_SUCCESS) std::_Exit(status);
    return sample;
  };
  auto second = std::async(std::launch::async, or_exit, 1);
  const Sample first = or_exit(0);
  second.get();
  return first;
}

// A ping-pong between two threads, against one between two processes.
Finding play_across_threads(const Trial& trial, Crew& crew, Player& plain, std::size_t rank) {
  const Context context = make_context(trial);
  const Board seats(2);
  std::array<std::optional<Player>, 2> players;
  const auto between_threads = [&] {
    return in_two_threads(trial, [&](std::size_t seat) {
      std::optional<Player>& player = players[seat];
      if (!player) player.emplace(trial, context.create_worker().value(), seats, seat);
      return player->play(trial.iterations, {});
    });
  };
  return alternate(
      trial, "two-threads", "µs",
      [&] {
        const Sample sample = rank == 0 ? between_threads() : Sample();
        crew.meet();
        return sample;
      },
      [&] { return plain.play(trial.iterations, {}); });
}

// The time of a message between two workers of one thread.
Sample pass_messages(const Trial& trial, const Context& context,
                     const std::function<void()>& meet) {
  std::uint64_t received = 0;
  std::uint64_t sent = 0;
  Couple couple(trial, context);
  meet();
  const auto start = Clock::now();
  while (sent++ < trial.iterations) {
    const Request receive = couple.receiver.receive({}, {&received, sizeof received});
    couple.await(couple.sender, couple.sender.send(couple.to_receiver, 0, {&sent, sizeof sent}),
                 "sending");
    couple.await(couple.receiver, receive, "receiving");
    require_equal(received, sent);
  }
  return {microseconds_since(start) / static_cast<double>(trial.iterations), trial.iterations};
}

// Two threads with traffic of their own, against two processes: a shared lock would show here.
Finding work_side_by_side(const Trial& trial, Crew& crew, std::size_t rank) {
  const Context context = make_context(trial);
  const auto threads = [&] {
    std::atomic<int> ready = 0;
    return in_two_threads(trial, [&](std::size_t) {
      return pass_messages(trial, context, [&] {
        ++ready;
        spin_until([&] { return ready == 2; });
      });
    });
  };
  return alternate(
      trial, "side-by-side", "µs",
      [&] {
        crew.meet();
        const Sample sample = rank == 0 ? threads() : Sample();
        crew.meet();
        return sample;
      },
      [&] { return pass_messages(trial, context, [&] { crew.meet(sched_yield); }); });
}

}  // namespace

void ping_pong_in_threads(const Trial& trial) {
  const Board seats(4);
  Crew crew(2);
  crew.run([&](std::size_t rank) {
    pin_to_cpu(trial.cpus[rank]);
    Player plain(trial, make_worker(trial), seats, rank);
    Worker locking = make_context(trial).create_worker({.thread_safe = true}).value();
    Player safe(trial, std::move(locking), seats, 2 + rank);
    // The C library takes short cuts in a process that has never had a second thread.
    std::async(std::launch::async, [] {}).get();
    const std::array findings = {
        play_across_threads(trial, crew, plain, rank), work_side_by_side(trial, crew, rank),
        alternate(
            trial, "thread-safe", "µs", [&] { return safe.play(trial.iterations, {}); },
            [&] { return plain.play(trial.iterations, {}); })};
    crew.meet();
    if (rank != 0) return;
    for (const Finding& finding : findings) trial.report(finding);
  });
}

}  // namespace keel::perf
