// The loops of the machine's limits. Each side has a CPU, and spins.
#include "perf/bare.hpp"

#include <atomic>
#include <cstring>
#include <stdexcept>

#include "perf/crew.hpp"
#include "perf/sockets.hpp"

namespace keel::perf {
namespace {

constexpr auto spin = Socket::Waiting::spin;

struct Buffer {
  explicit Buffer(std::size_t size_bytes)
      : pages(allocate_pages(size_bytes)), bytes(pages.get(), size_bytes) {
    if (size_bytes == 0) throw std::runtime_error("this test needs a byte to move: raise --size");
  }
  Pages pages;
  MutableBytes bytes;
};

// Runs `loop(rank, buffer, iterations, stopwatch)` in each process, and returns the first's time.
template <class Loop>
Timing time_crew(std::size_t size, const Step& step, const CpuPair& cpus, Loop loop) {
  const Shared<Timing> timing;
  Crew crew(size);
  crew.run([&](std::size_t rank) {
    pin_to_cpu(cpus.at(rank));
    const Buffer buffer(step.size_bytes);
    Stopwatch stopwatch;
    crew.meet();
    for (const std::uint64_t iterations : {step.warmup, step.iterations}) {
      stopwatch.start();
      loop(rank, buffer.bytes, iterations, stopwatch);
    }
    if (rank == 0) timing[0] = stopwatch.stop();
  });
  return timing[0];
}

// The time stamp is taken while the other side is at work, where it delays nothing.
template <class Send, class Receive>
void take_turns(bool leads, std::uint64_t iterations, Stopwatch& stopwatch, Send send,
                Receive receive) {
  for (std::uint64_t iteration = 0; iteration < iterations; ++iteration) {
    if (!leads) receive();
    send();
    if (iteration > 0) stopwatch.lap();
    if (leads) receive();
  }
  stopwatch.lap();
}

}  // namespace

Timing bare_hop(const Step& step, const CpuPair& cpus) {
  if (step.size_bytes != 8) throw std::runtime_error("this test passes one word: leave --size out");
  // Far enough apart that no prefetch of one line takes the other.
  struct alignas(512) Line {
    std::atomic<std::uint64_t> word;
  };
  const Shared<Line> lines(2);
  std::uint64_t sent = 0;
  std::uint64_t seen = 0;
  return time_crew(2, step, cpus, [&](std::size_t rank, auto, auto iterations, auto& stopwatch) {
    auto& own = lines[rank].word;
    const auto& other = lines[1 - rank].word;
    take_turns(
        rank == 0, iterations, stopwatch, [&] { own.store(++sent, std::memory_order_release); },
        [&] {
          // Pairs with the other side's store.
          spin_until([&] { return other.load(std::memory_order_acquire) != seen; });
          ++seen;
        });
  });
}

Timing bare_socket_latency(const Step& step, const CpuPair& cpus) {
  const auto ends = Socket::pair(Socket::Family::tcp);
  return time_crew(2, step, cpus, [&](auto rank, auto buffer, auto iterations, auto& stopwatch) {
    take_turns(
        rank == 0, iterations, stopwatch, [&] { ends[rank].send(buffer, spin); },
        [&] { ends[rank].receive(buffer, spin); });
  });
}

Timing bare_socket_bandwidth(const Step& step, const CpuPair& cpus) {
  const auto ends = Socket::pair(Socket::Family::tcp);
  return time_crew(2, step, cpus, [&](auto rank, auto buffer, auto iterations, auto& stopwatch) {
    for (std::uint64_t iteration = 0; iteration < iterations; ++iteration) {
      rank == 0 ? ends[0].send(buffer, spin) : ends[1].receive(buffer, spin);
      stopwatch.lap();
    }
    // The stream ends when the receiver says that it has it all.
    rank == 0 ? ends[0].receive(buffer.first(1), spin) : ends[1].send(buffer.first(1), spin);
  });
}

Timing bare_copy(const Step& step, const CpuPair& cpus) {
  const Buffer source(step.size_bytes);
  return time_crew(1, step, cpus, [&](auto, auto buffer, auto iterations, auto& stopwatch) {
    for (std::uint64_t iteration = 0; iteration < iterations; ++iteration) {
      std::memcpy(buffer.data(), source.bytes.data(), buffer.size());
      asm volatile("" : : "r"(buffer.data()) : "memory");  // or only the last copy would be made
      stopwatch.lap();
    }
  });
}

}  // namespace keel::perf
