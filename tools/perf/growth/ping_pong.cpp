// The ping-pong that several tests run under different conditions.
#include "perf/growth/ping_pong.hpp"

#include <utility>

namespace keel::perf {
namespace {

constexpr Tag ping_tag = 1;
constexpr std::chrono::seconds ping_deadline{60};

}  // namespace

PingPong::PingPong(const GrowthConfig& config, Worker worker, const AddressExchange& addresses,
                   std::size_t slot)
    : initiates_(slot % 2 == 0), worker_(std::move(worker)) {
  addresses.publish(slot, worker_);
  peer_ = worker_.connect(addresses.lookup(slot ^ 1)).value();
  round_trip(0, {.sleeps = true});
  require_transport(config, worker_, peer_);
}

void PingPong::await(Request request, std::string_view what) {
  if (request.status() == Status::ok) return;
  spin_until([&] {
    worker_.progress();
    return has_succeeded(worker_, request, what);
  });
}

void PingPong::finish(Request request, const Mode& mode, std::string_view what) {
  mode.sleeps ? wait_for(worker_, request, what) : await(request, what);
}

// Like the other ping-pongs, it reads the clock once while its message is in flight. Deadlines
// count from that reading.
std::uint64_t PingPong::round_trip(std::uint64_t word, const Mode& mode) {
  const Deadline deadline{mode.sets_deadlines ? stamp_ + ping_deadline : TimePoint::max()};
  const auto send = [&](std::uint64_t value) {
    outgoing_ = value;
    finish(worker_.send(peer_, ping_tag, {&outgoing_, sizeof outgoing_}, {.deadline = deadline}),
           mode, "sending");
    stamp_ = worker_.now();
  };
  if (initiates_) send(word);
  if (mode.probes) {
    spin_until([this] {
      worker_.progress();
      return worker_.probe({.tag = ping_tag})->has_value();
    });
  }
  finish(worker_.receive({.tag = ping_tag}, {&incoming_, sizeof incoming_}, deadline), mode,
         "receiving");
  if (!initiates_) send(incoming_);
  if (initiates_ && incoming_ != word) require_equal(incoming_, word);
  return incoming_;
}

Sample PingPong::measure(std::uint64_t iterations, const Mode& mode) {
  stamp_ = worker_.now();
  // The first pass through a ring takes page faults, so the first warm-up is longer.
  const std::uint64_t warm_up = std::exchange(is_warm_, true) ? iterations / 10 : iterations;
  for (std::uint64_t word = 0; word <= warm_up; ++word) round_trip(word, mode);
  const auto start = Clock::now();
  for (std::uint64_t word = 0; word < iterations; ++word) round_trip(word, mode);
  return {microseconds_since(start) / static_cast<double>(2 * iterations), iterations};
}

}  // namespace keel::perf
