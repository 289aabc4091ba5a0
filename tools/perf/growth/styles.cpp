// What it adds to a ping-pong if operations have deadlines, or messages come before their receives.
#include "perf/growth/player.hpp"

namespace keel::perf {
namespace {

void compare_with_plain(const Trial& trial, const Player::Style& style) {
  const Board seats(2);
  Crew crew(2);
  crew.run([&](std::size_t rank) {
    pin_to_cpu(trial.cpus[rank]);
    Player player(trial, make_worker(trial), seats, rank);
    const Finding finding = alternate(
        trial, "latency", "µs", [&] { return player.play(trial.iterations, style); },
        [&] { return player.play(trial.iterations, {}); });
    crew.meet();
    if (rank == 0) trial.report(finding);
  });
}

}  // namespace

void ping_pong_with_deadlines(const Trial& trial) {
  compare_with_plain(trial, {.sets_deadlines = true});
}

void ping_pong_unexpected(const Trial& trial) { compare_with_plain(trial, {.probes = true}); }

}  // namespace keel::perf
