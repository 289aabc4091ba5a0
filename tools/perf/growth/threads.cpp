// What threads cost: workers of one context in two threads, and the lock of a thread-safe worker.
#include <future>
#include <optional>

#include "perf/growth/ping_pong.hpp"

namespace keel::perf {
namespace {

// Runs `work(1)` in a second thread on the second CPU, and `work(0)` in this one.
Sample in_two_threads(const GrowthConfig& config, const std::function<Sample(std::size_t)>& work) {
  // A failure ends the process at once, since the other thread may be waiting for this one.
  const auto or_exit = [&](std::size_t rank) {
    Sample sample;
    const int status = report_errors("keel-perf", [&] {
      pin_to_cpu(config.cpus[rank]);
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
Measurement ping_pong_across_threads(const GrowthConfig& config, ProcessGroup& group,
                                     PingPong& plain, std::size_t rank) {
  const Context context = make_context(config);
  const AddressExchange addresses(2);
  std::array<std::optional<PingPong>, 2> ping_pongs;
  const auto between_threads = [&] {
    return in_two_threads(config, [&](std::size_t slot) {
      std::optional<PingPong>& ping_pong = ping_pongs[slot];
      if (!ping_pong) ping_pong.emplace(config, context.create_worker().value(), addresses, slot);
      return ping_pong->measure(config.iterations, {});
    });
  };
  return alternate(
      config, "two-threads", "µs",
      [&] {
        const Sample sample = rank == 0 ? between_threads() : Sample();
        group.barrier();
        return sample;
      },
      [&] { return plain.measure(config.iterations, {}); });
}

// The time of a message between two workers of one thread.
Sample pass_messages(const GrowthConfig& config, const Context& context,
                     const std::function<void()>& barrier) {
  std::uint64_t received = 0;
  std::uint64_t sent = 0;
  WorkerPair pair(config, context);
  barrier();
  const auto start = Clock::now();
  while (sent++ < config.iterations) {
    const Request receive = pair.receiver.receive({}, {&received, sizeof received});
    pair.await(pair.sender, pair.sender.send(pair.to_receiver, 0, {&sent, sizeof sent}), "sending");
    pair.await(pair.receiver, receive, "receiving");
    require_equal(received, sent);
  }
  return {microseconds_since(start) / static_cast<double>(config.iterations), config.iterations};
}

// Two threads with traffic of their own, against two processes: a shared lock would show here.
Measurement work_side_by_side(const GrowthConfig& config, ProcessGroup& group, std::size_t rank) {
  const Context context = make_context(config);
  const auto threads = [&] {
    std::atomic<int> ready = 0;
    return in_two_threads(config, [&](std::size_t) {
      return pass_messages(config, context, [&] {
        ++ready;
        spin_until([&] { return ready == 2; });
      });
    });
  };
  return alternate(
      config, "side-by-side", "µs",
      [&] {
        group.barrier();
        const Sample sample = rank == 0 ? threads() : Sample();
        group.barrier();
        return sample;
      },
      [&] { return pass_messages(config, context, [&] { group.barrier(sched_yield); }); });
}

}  // namespace

void ping_pong_in_threads(const GrowthConfig& config) {
  const AddressExchange addresses(4);
  ProcessGroup group(2);
  group.run([&](std::size_t rank) {
    pin_to_cpu(config.cpus[rank]);
    PingPong plain(config, make_worker(config), addresses, rank);
    Worker locking = make_context(config).create_worker({.thread_safe = true}).value();
    PingPong safe(config, std::move(locking), addresses, 2 + rank);
    // The C library skips some locking in a process that has never had a second thread.
    std::async(std::launch::async, [] {}).get();
    const std::array measurements = {
        ping_pong_across_threads(config, group, plain, rank),
        work_side_by_side(config, group, rank),
        alternate(
            config, "thread-safe", "µs", [&] { return safe.measure(config.iterations, {}); },
            [&] { return plain.measure(config.iterations, {}); })};
    group.barrier();
    if (rank != 0) return;
    for (const Measurement& measurement : measurements) config.report(measurement);
  });
}

}  // namespace keel::perf
