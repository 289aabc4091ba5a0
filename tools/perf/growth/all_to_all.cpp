// Many processes share two CPUs. Each sends 8 bytes to every other one and waits for theirs. The
// baseline does the same on blocking sockets: Unix sockets for shared memory, and otherwise TCP.
#include <fmt/core.h>

#include <algorithm>
#include <vector>

#include "perf/growth/workers.hpp"
#include "perf/sockets.hpp"

namespace keel::perf {
namespace {

// One process's side of the exchanges. Each word encodes its sender and the exchange's number.
class Exchanger {
 public:
  Exchanger(const GrowthConfig& config, const AddressExchange& addresses,
            std::span<const Socket> sockets, std::size_t rank)
      : sockets_(sockets), rank_(rank), incoming_(sockets.size()), worker_(make_worker(config)) {
    addresses.publish(rank, worker_);
    for (std::size_t other = 0; other < sockets.size(); ++other) {
      (void)worker_.insert(addresses.lookup(other)).value();
    }
    over_keel();
    for_each_other([&](std::size_t other) { require_transport(config, worker_, peer(other)); });
    over_sockets();
  }

  void over_keel() {
    outgoing_ = word_of(rank_, ++exchanges_);
    for_each_other([this](std::size_t other) {
      requests_.push_back(
          worker_.receive({.source = peer(other)}, {&incoming_[other], sizeof outgoing_}));
    });
    for_each_other([this](std::size_t other) {
      requests_.push_back(worker_.send(peer(other), 0, {&outgoing_, sizeof outgoing_}));
    });
    for (const Request request : requests_) wait_for(worker_, request, "exchanging");
    requests_.clear();
    check();
  }

  void over_sockets() {
    outgoing_ = word_of(rank_, ++exchanges_);
    for_each_other([this](std::size_t other) {
      sockets_[other].send(std::as_bytes(std::span(&outgoing_, 1)));
    });
    for_each_other([this](std::size_t other) {
      sockets_[other].receive(std::as_writable_bytes(std::span(&incoming_[other], 1)));
    });
    check();
  }

 private:
  static Peer peer(std::size_t rank) { return static_cast<Peer>(rank); }
  static std::uint64_t word_of(std::size_t rank, std::uint64_t exchange) {
    return exchange << 32 | rank;
  }

  template <class Each>
  void for_each_other(Each each) {
    for (std::size_t step = 1; step < sockets_.size(); ++step) {
      each((rank_ + step) % sockets_.size());
    }
  }

  void check() {
    for_each_other(
        [this](std::size_t other) { require_equal(incoming_[other], word_of(other, exchanges_)); });
  }

  std::span<const Socket> sockets_;
  std::size_t rank_;
  std::uint64_t exchanges_ = 0;
  std::uint64_t outgoing_ = 0;
  std::vector<std::uint64_t> incoming_;
  std::vector<Request> requests_;
  Worker worker_;
};

// A matrix by rows: entry (i, j) is process i's end of its connection to process j.
std::vector<Socket> make_mesh(const GrowthConfig& config, std::size_t size) {
  const auto family = config.transport == "shm" ? Socket::Family::local : Socket::Family::tcp;
  std::vector<Socket> mesh(size * size);
  for (std::size_t one = 0; one < size; ++one) {
    for (std::size_t other = 0; other < one; ++other) {
      auto ends = Socket::pair(family);
      mesh[one * size + other] = std::move(ends[0]);
      mesh[other * size + one] = std::move(ends[1]);
    }
  }
  return mesh;
}

void exchange_among(const GrowthConfig& config, std::size_t size, std::uint64_t exchanges) {
  const std::vector<Socket> mesh = make_mesh(config, size);
  const AddressExchange addresses(size);
  ProcessGroup group(size);
  group.run([&](std::size_t rank) {
    confine_to_cpus(config.cpus);
    Exchanger exchanger(config, addresses, std::span(mesh).subspan(rank * size, size), rank);
    // An exchange ends only after all ranks have begun it, so an untimed one synchronises them.
    const auto time = [&](void (Exchanger::*exchange)()) -> Sample {
      group.barrier();
      (exchanger.*exchange)();
      const auto start = Clock::now();
      for (std::uint64_t count = 0; count < exchanges; ++count) (exchanger.*exchange)();
      return {microseconds_since(start) / static_cast<double>(exchanges), exchanges * (size - 1)};
    };
    const Measurement measurement = alternate(
        config, fmt::format("{}-processes", size), "µs",
        [&] { return time(&Exchanger::over_keel); },
        [&] { return time(&Exchanger::over_sockets); });
    group.barrier();
    if (rank == 0) config.report(measurement);
  });
}

}  // namespace

void exchange_all_to_all(const GrowthConfig& config) {
  // A quarter of the processes send a sixteenth of the messages.
  if (config.count / 4 >= 2) exchange_among(config, config.count / 4, 16 * config.iterations);
  exchange_among(config, std::max<std::size_t>(config.count, 2), config.iterations);
}

}  // namespace keel::perf
