// The ping-pong that several tests run under different conditions.
#include "perf/growth/player.hpp"

#include <utility>

namespace keel::perf {
namespace {

constexpr Tag rally_tag = 1;
constexpr std::chrono::seconds rally_deadline{60};

}  // namespace

Player::Player(const Trial& trial, Worker worker, const Board& board, std::size_t seat)
    : leads_(seat % 2 == 0), worker_(std::move(worker)) {
  board.post(seat, worker_);
  peer_ = worker_.connect(board.address(seat ^ 1)).value();
  rally(0, {.sleeps = true});
  require_transport(trial, worker_, peer_);
}

void Player::await(Request request, std::string_view what) {
  if (request.status() == Status::ok) return;
  spin_until([&] {
    worker_.progress();
    return has_succeeded(worker_, request, what);
  });
}

void Player::finish(Request request, const Style& style, std::string_view what) {
  style.sleeps ? wait_for(worker_, request, what) : await(request, what);
}

// Like the other ping-pongs, it reads the clock once while its message is in flight. Deadlines
// count from that reading.
std::uint64_t Player::rally(std::uint64_t word, const Style& style) {
  const Deadline deadline{style.sets_deadlines ? stamp_ + rally_deadline : TimePoint::max()};
  const auto send = [&](std::uint64_t value) {
    outgoing_ = value;
    finish(worker_.send(peer_, rally_tag, {&outgoing_, sizeof outgoing_}, {.deadline = deadline}),
           style, "sending");
    stamp_ = worker_.now();
  };
  if (leads_) send(word);
  if (style.probes) {
    spin_until([this] {
      worker_.progress();
      return worker_.probe({.tag = rally_tag})->has_value();
    });
  }
  finish(worker_.receive({.tag = rally_tag}, {&incoming_, sizeof incoming_}, deadline), style,
         "receiving");
  if (!leads_) send(incoming_);
  if (leads_ && incoming_ != word) require_equal(incoming_, word);
  return incoming_;
}

Sample Player::play(std::uint64_t iterations, const Style& style) {
  stamp_ = worker_.now();
  // The first lap of a ring faults its pages in.
  const std::uint64_t warm_up = std::exchange(has_played_, true) ? iterations / 10 : iterations;
  for (std::uint64_t word = 0; word <= warm_up; ++word) rally(word, style);
  const auto start = Clock::now();
  for (std::uint64_t word = 0; word < iterations; ++word) rally(word, style);
  return {microseconds_since(start) / static_cast<double>(2 * iterations), iterations};
}

}  // namespace keel::perf
