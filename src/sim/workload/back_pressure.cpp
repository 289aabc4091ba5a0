// Checks that a paused endpoint holds its sender back, and loses none of its active messages.
#include <fmt/core.h>

#include "proto/wire/packets.hpp"
#include "sim/workload/fairness.hpp"

namespace keel::detail::sim {

std::optional<std::string> check_back_pressure(Simulation& simulation, std::uint64_t& operations) {
  // The largest header uses the window up with the fewest messages.
  constexpr auto cost = static_cast<std::uint64_t>(active_cost(max_active_header_bytes));
  constexpr std::uint64_t most_unpaused = active_window / cost + 1;
  constexpr std::uint64_t count = most_unpaused + 100;
  Random& random = simulation.network().random();
  Worker& sender = simulation.add_node("sender", {}, {}).worker;
  Worker& receiver = simulation.add_node("receiver", {}, {}).worker;
  const Endpoint to_receiver = sender.connect(receiver.address().value()).value();
  simulation.wait(nullptr, never);  // early data would take no room in the window

  std::uint64_t handled = 0;
  bool is_in_order = true;
  Endpoint to_sender = Endpoint::none;
  receiver.on_active(0, [&](const ActiveMessage& got) {
    is_in_order &= got.message.immediate == handled;
    if (handled++ == 0) (void)receiver.pause_active(to_sender = got.message.source);
  });
  const Bytes header(max_active_header_bytes);
  for (std::uint64_t number = 0; number < count; ++number) {
    const SendOptions options{.immediate = number, .synchronous = random.chance(0.01)};
    (void)sender.release(sender.send_active(to_receiver, 0, header, {}, options));
  }
  operations += count;
  const Request flush = sender.flush(to_receiver, {}, {FlushMessages::sent});
  simulation.wait(nullptr, never);
  if (handled > most_unpaused || sender.test(flush).status != Status::pending)
    return fmt::format("a paused endpoint let {} active messages through", handled);

  const bool closes = random.chance(0.5);
  (void)(closes ? receiver.release(receiver.close(to_sender)) : receiver.resume_active(to_sender));
  simulation.wait(nullptr, never);
  if (handled == count && is_in_order) return std::nullopt;
  return fmt::format("after a {}, {} of {} active messages arrived, {} order",
                     closes ? "close" : "resume", handled, count, is_in_order ? "in" : "out of");
}

}  // namespace keel::detail::sim
