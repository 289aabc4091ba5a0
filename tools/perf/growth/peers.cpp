// What peers cost while they do nothing: in the latency of another, and in memory.
#include "perf/growth/crowd.hpp"
#include "perf/growth/player.hpp"

namespace keel::perf {
namespace {

constexpr std::size_t addresses_per_peer = 10;
// By default, long enough for idle rings to give their pages back.
constexpr std::chrono::milliseconds rest_per_iteration{70};

void report_weight(const Trial& trial, std::string name, std::size_t before_bytes,
                   std::size_t count) {
  const double growth = static_cast<double>(resident_bytes()) - static_cast<double>(before_bytes);
  trial.report({std::move(name), "bytes", {growth / static_cast<double>(count)}, {}, count});
}

void weigh_addresses(const Trial& trial) {
  const std::size_t count = addresses_per_peer * trial.count;
  const Board board(count);
  Crew(2).run([&](std::size_t rank) {
    const Context context = make_context(trial);
    if (rank == 1) {
      for (std::size_t index = 0; index < count; ++index) {
        Worker passing = context.create_worker().value();
        board.post(index, passing);
      }
      return;
    }
    Worker worker = context.create_worker().value();
    // The board's pages and the code are resident before the count starts.
    for (std::size_t index = 0; index < count; ++index) {
      require_ok(check_address(board.address(index)), "checking an address");
    }
    const std::size_t before_bytes = resident_bytes();
    for (std::size_t index = 0; index < count; ++index) {
      require_equal(static_cast<std::uint64_t>(worker.insert(board.address(index)).value()), index);
    }
    report_weight(trial, "address", before_bytes, count);
  });
}

void weigh_crowd(const Trial& trial, const Board& board) {
  Worker worker = make_worker(trial);
  for (std::size_t index = 0; index < trial.count; ++index) (void)board.address(index);
  const std::size_t before_bytes = resident_bytes();
  const std::vector<Endpoint> crowd = connect_to_crowd(worker, board, trial.count);
  for (const Endpoint endpoint : crowd) require_transport(trial, worker, endpoint);
  call_the_roll(worker, crowd);
  report_weight(trial, "peer", before_bytes, crowd.size());
  for (std::uint64_t call = 0; call < trial.iterations; ++call) {
    call_the_roll(worker, crowd, Crowd::long_call_bytes);
  }
  report_weight(trial, "peer-while-busy", before_bytes, crowd.size());
  (void)worker.wait_until([] { return false; }, trial.iterations * rest_per_iteration);
  report_weight(trial, "peer-after-traffic", before_bytes, crowd.size());
}

}  // namespace

// Both players have the crowd as peers, and have heard from each of it.
void ping_pong_among_idle_peers(const Trial& trial) {
  const Board seats(4);
  const Board board(trial.count);
  Crew crew(2 + Crowd::parts(trial.count));
  crew.run([&](std::size_t rank) {
    if (rank >= 2) {
      Crowd crowd(trial, board, trial.count, rank - 2);
      crowd.serve_until_meeting(crew);
      return crew.meet();
    }
    pin_to_cpu(trial.cpus[rank]);
    Player alone(trial, make_worker(trial), seats, rank);
    Player crowded(trial, make_worker(trial), seats, 2 + rank);
    const std::vector<Endpoint> crowd = connect_to_crowd(crowded.worker(), board, trial.count);
    call_the_roll(crowded.worker(), crowd);
    crew.meet();
    const Finding finding = alternate(
        trial, "latency", "µs", [&] { return crowded.play(trial.iterations, {}); },
        [&] { return alone.play(trial.iterations, {}); });
    for (const Endpoint endpoint : crowd) require_transport(trial, crowded.worker(), endpoint);
    crew.meet();
    if (rank == 0) trial.report(finding);
  });
}

void weigh_peers(const Trial& trial) {
  const Board board(trial.count);
  Crew crew(1 + Crowd::parts(trial.count));
  crew.run([&](std::size_t rank) {
    if (rank > 0) return Crowd(trial, board, trial.count, rank - 1).serve_until_meeting(crew);
    weigh_crowd(trial, board);
    crew.meet();
  });
  weigh_addresses(trial);
}

}  // namespace keel::perf
