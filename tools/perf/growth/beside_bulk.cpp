// Whole round trips of a ping-pong, while one large message goes to the same peer.
#include <vector>

#include "perf/growth/player.hpp"
#include "perf/stopwatch.hpp"

namespace keel::perf {
namespace {

constexpr Tag bulk_tag = 2;
constexpr std::uint64_t last_rally = 0;
constexpr std::size_t bulk_mark_bytes = 1 << 20;
constexpr std::size_t quiet_rallies = 2000;

class BulkBeside {
 public:
  BulkBeside(const Trial& trial, const Board& board, std::size_t rank)
      : leads_(rank == 0),
        pages_(allocate_pages(trial.count << 20)),
        bulk_(pages_.get(), trial.count << 20),
        player_(trial, make_worker(trial), board, rank) {}

  /// The times of the round trips in nanoseconds, for the side that leads.
  std::vector<std::uint64_t> beside_transfer() {
    const auto mark = static_cast<std::byte>(++transfers_);
    Worker& worker = player_.worker();
    if (leads_) {
      for (std::size_t at = 0; at < bulk_.size(); at += bulk_mark_bytes) bulk_[at] = mark;
      player_.rally(last_rally, {});
      const Request send = worker.send(player_.peer(), bulk_tag, bulk_);
      return lead([&] { return has_succeeded(worker, send, "sending the large message"); });
    }
    const Request receive = worker.receive({.tag = bulk_tag}, bulk_);
    player_.rally(last_rally, {});
    follow();
    player_.await(receive, "receiving the large message");
    for (std::size_t at = 0; at < bulk_.size(); at += bulk_mark_bytes) {
      require_equal(std::to_integer<unsigned>(bulk_[at]), std::to_integer<unsigned>(mark));
    }
    return {0};
  }

  std::vector<std::uint64_t> alone() {
    player_.rally(last_rally, {});
    if (leads_) return lead([left = quiet_rallies]() mutable { return --left == 0; });
    follow();
    return {0};
  }

 private:
  template <class Done>
  std::vector<std::uint64_t> lead(Done done) {
    std::vector<std::uint64_t> times;
    do {
      const auto start = Clock::now();
      player_.rally(times.size() + 1, {});
      times.push_back(std::chrono::nanoseconds(Clock::now() - start).count());
    } while (!done());
    player_.rally(last_rally, {});
    return times;
  }

  void follow() {
    while (player_.rally(0, {}) != last_rally) {
    }
  }

  bool leads_;
  Pages pages_;
  MutableBytes bulk_;
  unsigned transfers_ = 0;
  Player player_;
};

}  // namespace

// A stall makes one slow round trip however long it lasts, so the longest is reported too.
void ping_pong_beside_bulk(const Trial& trial) {
  const Board board(2);
  Crew crew(2);
  crew.run([&](std::size_t rank) {
    pin_to_cpu(trial.cpus[rank]);
    BulkBeside side(trial, board, rank);
    Finding longest{"longest", "µs"};
    const auto summarise = [](std::vector<std::uint64_t> times, std::vector<double>& maxima) {
      maxima.push_back(static_cast<double>(percentile(times, 100)) / 1000);
      return Sample{static_cast<double>(percentile(times, 99)) / 1000, times.size()};
    };
    const Finding p99 = alternate(
        trial, "p99", "µs", [&] { return summarise(side.beside_transfer(), longest.figures); },
        [&] { return summarise(side.alone(), longest.baselines); });
    longest.checked = p99.checked;
    crew.meet();
    if (rank != 0) return;
    trial.report(p99);
    trial.report(longest);
  });
}

}  // namespace keel::perf
