// The loops of the bare benchmarks. Each side spins on a CPU of its own.
#include "perf/bare.hpp"

#include <atomic>
#include <cstring>
#include <stdexcept>

#include "perf/process_group.hpp"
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

// Runs `loop(rank, buffer, iterations, timer)` in each process, and returns rank 0's timing.
template <class Loop>
Timing time_ranks(std::size_t size, const Step& step, const CpuPair& cpus, Loop loop) {
  const Shared<Timing> timing;
  ProcessGroup group(size);
  group.run([&](std::size_t rank) {
    pin_to_cpu(cpus.at(rank));
    const Buffer buffer(step.size_bytes);
    LoopTimer timer;
    group.barrier();
    for (const std::uint64_t iterations : {step.warmup, step.iterations}) {
      timer.start();
      loop(rank, buffer.bytes, iterations, timer);
    }
    if (rank == 0) timing[0] = timer.stop();
  });
  return timing[0];
}

// The time stamp is taken while the other side is working, so it adds no latency.
template <class Send, class Receive>
void bare_ping_pong(bool initiates, std::uint64_t iterations, LoopTimer& timer, Send send,
                    Receive receive) {
  for (std::uint64_t iteration = 0; iteration < iterations; ++iteration) {
    if (!initiates) receive();
    send();
    if (iteration > 0) timer.lap();
    if (initiates) receive();
  }
  timer.lap();
}

}  // namespace

Timing bare_hop(const Step& step, const CpuPair& cpus) {
  if (step.size_bytes != 8) throw std::runtime_error("this test passes one word: leave --size out");
  // The two words are far enough apart that a prefetch of one never fetches the other.
  struct alignas(512) Line {
    std::atomic<std::uint64_t> word;
  };
  const Shared<Line> lines(2);
  std::uint64_t sent = 0;
  std::uint64_t seen = 0;
  return time_ranks(2, step, cpus, [&](std::size_t rank, auto, auto iterations, auto& timer) {
    auto& own = lines[rank].word;
    const auto& other = lines[1 - rank].word;
    bare_ping_pong(
        rank == 0, iterations, timer, [&] { own.store(++sent, std::memory_order_release); },
        [&] {
          // Pairs with the other side's store.
          spin_until([&] { return other.load(std::memory_order_acquire) != seen; });
          ++seen;
        });
  });
}

Timing bare_socket_latency(const Step& step, const CpuPair& cpus) {
  const auto ends = Socket::pair(Socket::Family::tcp);
  return time_ranks(2, step, cpus, [&](auto rank, auto buffer, auto iterations, auto& timer) {
    bare_ping_pong(
        rank == 0, iterations, timer, [&] { ends[rank].send(buffer, spin); },
        [&] { ends[rank].receive(buffer, spin); });
  });
}

Timing bare_socket_bandwidth(const Step& step, const CpuPair& cpus) {
  const auto ends = Socket::pair(Socket::Family::tcp);
  return time_ranks(2, step, cpus, [&](auto rank, auto buffer, auto iterations, auto& timer) {
    for (std::uint64_t iteration = 0; iteration < iterations; ++iteration) {
      rank == 0 ? ends[0].send(buffer, spin) : ends[1].receive(buffer, spin);
      timer.lap();
    }
    // The stream ends when the receiver acknowledges all of it.
    rank == 0 ? ends[0].receive(buffer.first(1), spin) : ends[1].send(buffer.first(1), spin);
  });
}

Timing bare_copy(const Step& step, const CpuPair& cpus) {
  const Buffer source(step.size_bytes);
  return time_ranks(1, step, cpus, [&](auto, auto buffer, auto iterations, auto& timer) {
    for (std::uint64_t iteration = 0; iteration < iterations; ++iteration) {
      std::memcpy(buffer.data(), source.bytes.data(), buffer.size());
      asm volatile("" : : "r"(buffer.data()) : "memory");  // keeps every copy from being elided
      timer.lap();
    }
  });
}

}  // namespace keel::perf
