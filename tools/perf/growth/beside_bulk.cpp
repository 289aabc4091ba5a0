// Whole round trips of a ping-pong, while one large message goes to the same peer.
#include <vector>

#include "perf/growth/ping_pong.hpp"
#include "perf/loop_timer.hpp"

namespace keel::perf {
namespace {

constexpr Tag bulk_tag = 2;
constexpr std::uint64_t stop_word = 0;
constexpr std::size_t bulk_mark_bytes = 1 << 20;
constexpr std::size_t baseline_round_trips = 2000;

class BulkWithPingPong {
 public:
  BulkWithPingPong(const GrowthConfig& config, const AddressExchange& addresses, std::size_t rank)
      : initiates_(rank == 0),
        pages_(allocate_pages(config.count << 20)),
        bulk_(pages_.get(), config.count << 20),
        ping_pong_(config, make_worker(config), addresses, rank) {}

  /// Returns the round-trip times in nanoseconds. Only the initiator's result has a meaning.
  std::vector<std::uint64_t> beside_transfer() {
    const auto mark = static_cast<std::byte>(++transfers_);
    Worker& worker = ping_pong_.worker();
    if (initiates_) {
      for (std::size_t at = 0; at < bulk_.size(); at += bulk_mark_bytes) bulk_[at] = mark;
      ping_pong_.round_trip(stop_word, {});
      const Request send = worker.send(ping_pong_.peer(), bulk_tag, bulk_);
      return initiate([&] { return has_succeeded(worker, send, "sending the large message"); });
    }
    const Request receive = worker.receive({.tag = bulk_tag}, bulk_);
    ping_pong_.round_trip(stop_word, {});
    respond();
    ping_pong_.await(receive, "receiving the large message");
    for (std::size_t at = 0; at < bulk_.size(); at += bulk_mark_bytes) {
      require_equal(std::to_integer<unsigned>(bulk_[at]), std::to_integer<unsigned>(mark));
    }
    return {0};
  }

  std::vector<std::uint64_t> alone() {
    ping_pong_.round_trip(stop_word, {});
    if (initiates_)
      return initiate([left = baseline_round_trips]() mutable { return --left == 0; });
    respond();
    return {0};
  }

 private:
  template <class Done>
  std::vector<std::uint64_t> initiate(Done done) {
    std::vector<std::uint64_t> times;
    do {
      const auto start = Clock::now();
      ping_pong_.round_trip(times.size() + 1, {});
      times.push_back(std::chrono::nanoseconds(Clock::now() - start).count());
    } while (!done());
    ping_pong_.round_trip(stop_word, {});
    return times;
  }

  void respond() {
    while (ping_pong_.round_trip(0, {}) != stop_word) {
    }
  }

  bool initiates_;
  Pages pages_;
  MutableBytes bulk_;
  unsigned transfers_ = 0;
  PingPong ping_pong_;
};

}  // namespace

// A stall makes one slow round trip however long it lasts, so the longest is reported too.
void ping_pong_beside_bulk(const GrowthConfig& config) {
  const AddressExchange addresses(2);
  ProcessGroup group(2);
  group.run([&](std::size_t rank) {
    pin_to_cpu(config.cpus[rank]);
    BulkWithPingPong side(config, addresses, rank);
    Measurement longest{"longest", "µs"};
    const auto summarise = [](std::vector<std::uint64_t> times, std::vector<double>& maxima) {
      maxima.push_back(static_cast<double>(percentile(times, 100)) / 1000);
      return Sample{static_cast<double>(percentile(times, 99)) / 1000, times.size()};
    };
    const Measurement p99 = alternate(
        config, "p99", "µs", [&] { return summarise(side.beside_transfer(), longest.figures); },
        [&] { return summarise(side.alone(), longest.baselines); });
    longest.checked = p99.checked;
    group.barrier();
    if (rank != 0) return;
    config.report(p99);
    config.report(longest);
  });
}

}  // namespace keel::perf
