// What a deadline costs an operation that meets it.
#include "perf/growth/player.hpp"

namespace keel::perf {

void ping_pong_with_deadlines(const Trial& trial) {
  const Board seats(2);
  Crew crew(2);
  crew.run([&](std::size_t rank) {
    pin_to_cpu(trial.cpus[rank]);
    Player player(trial, make_worker(trial), seats, rank);
    const Finding finding = alternate(
        trial, "latency", "µs",
        [&] { return player.play(trial.iterations, {.sets_deadlines = true}); },
        [&] { return player.play(trial.iterations, {}); });
    crew.meet();
    if (rank == 0) trial.report(finding);
  });
}

}  // namespace keel::perf
