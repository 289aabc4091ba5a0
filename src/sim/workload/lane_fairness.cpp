// Checks that a steady flow of one kind of traffic does not starve the other kinds on its lane. The
// lane has a small window, so the flow always has a backlog.
#include <fmt/core.h>

#include <array>

#include "base/bytes.hpp"
#include "sim/workload/fairness.hpp"

namespace keel::detail::sim {
namespace {

// An operation may wait for the flow's backlog, and for a few scheduling rounds and round trips.
// Far fewer of the flow's operations than this complete in that time.
constexpr std::uint64_t max_overtakers = 5'000;

/// The ways to load the lane from the sender to the receiver.
struct Traffic {
  enum class Verb : std::uint8_t { send, send_active, put, get, atomic, flush, serve_get };

  std::string_view name;
  Verb verb;
  bool is_large = false;  // above the eager limit, and so streamed
};

constexpr auto all_traffic = std::to_array<Traffic>({
    {"eager send", Traffic::Verb::send},
    {"rendezvous send", Traffic::Verb::send, true},
    {"active send", Traffic::Verb::send_active},
    {"small put", Traffic::Verb::put},
    {"streamed put", Traffic::Verb::put, true},
    {"get", Traffic::Verb::get},
    {"atomic", Traffic::Verb::atomic},
    {"small get by the peer", Traffic::Verb::serve_get},
    {"streamed get by the peer", Traffic::Verb::serve_get, true},
    {"flush", Traffic::Verb::flush},
});

class LaneFairness : NonMovable {
 public:
  LaneFairness(Simulation& simulation, std::uint64_t& operations)
      : simulation_(simulation),
        random_(simulation.network().random()),
        operations_(operations),
        large_bytes_(simulation.network().options().eager_limit_bytes + random_.between(1, 600)),
        sender_(make_side("sender")),
        receiver_(make_side("receiver")),
        flow_(all_traffic.at(random_.below(all_traffic.size() - 1))) {}

  std::optional<std::string> check() {
    connect();
    const std::uint64_t backlog = random_.pick({4U, 16U, 64U});
    for (std::uint64_t count = 0; count < backlog + 4; ++count) keep_receiving();
    for (std::uint64_t count = 0; count < backlog; ++count) keep_flowing();
    run_until([&, warm_up = random_.below(2 * backlog)] { return flowed_ >= warm_up; });
    for (auto left = random_.between(1, 3); left > 0 && !violation_; --left) {
      check_progress_of(random_.pick(all_traffic));
    }
    // The handlers refer to this object, so the workers must be destroyed before it.
    is_over_ = true;
    sender_.worker = Worker();
    receiver_.worker = Worker();
    return violation_;
  }

 private:
  struct Side {
    Worker& worker;
    Bytes region;
    Bytes buffer;
    RemoteKey key{};
    Endpoint peer = Endpoint::none;
  };

  Side make_side(std::string_view name) {
    Side side{simulation_.add_node(name, {}, {}).worker, Bytes(large_bytes_), Bytes(large_bytes_)};
    const Region region = side.worker.register_memory(side.region).value();
    side.key = RemoteKey::unpack(side.worker.pack_key(region).value()).value();
    return side;
  }

  void connect() {
    sender_.peer = sender_.worker.connect(receiver_.worker.address().value()).value();
    receiver_.peer = receiver_.worker.connect(sender_.worker.address().value()).value();
    receiver_.worker.on_active(0, [](const ActiveMessage& /*message*/) {});
  }

  Request post(const Traffic& traffic) {
    const std::size_t size_bytes = traffic.is_large ? large_bytes_ : 8;
    const MutableBytes buffer = MutableBytes(sender_.buffer).first(size_bytes);
    Worker& worker = sender_.worker;
    switch (traffic.verb) {
      case Traffic::Verb::send:
        return worker.send(sender_.peer, 0, buffer);
      case Traffic::Verb::send_active:
        return worker.send_active(sender_.peer, 0, {}, buffer);
      case Traffic::Verb::put:
        return worker.put(sender_.peer, receiver_.key, 0, buffer);
      case Traffic::Verb::get:
        return worker.get(sender_.peer, receiver_.key, 0, buffer);
      case Traffic::Verb::atomic:
        return worker.atomic(sender_.peer, receiver_.key, 0, Atomic::of(AtomicOp::add, 1U));
      case Traffic::Verb::flush:
        // With nothing before it, a flush would need no packet.
        (void)worker.put(sender_.peer, receiver_.key, 0, buffer);
        return worker.flush(sender_.peer);
      case Traffic::Verb::serve_get:
        break;
    }
    return receiver_.worker.get(receiver_.peer, sender_.key, 0,
                                MutableBytes(receiver_.buffer).first(size_bytes));
  }

  void track(Worker& worker, Request request, std::string_view name, std::function<void()> then) {
    ++operations_;
    worker.on_complete(request, [this, name, then = std::move(then)](const Completion& outcome) {
      if (is_over_ || violation_) return;
      if (outcome.status == Status::ok) return then();
      violation_ = fmt::format("{} ended with {}, with no fault", name, to_string(outcome.status));
    });
  }

  void start(const Traffic& traffic, std::function<void()> then) {
    Side& poster = traffic.verb == Traffic::Verb::serve_get ? receiver_ : sender_;
    track(poster.worker, post(traffic), traffic.name, std::move(then));
  }

  void keep_receiving() {
    track(receiver_.worker, receiver_.worker.receive({.tag = 0}, receiver_.buffer), "receive",
          [this] { keep_receiving(); });
  }

  void keep_flowing() {
    start(flow_, [this] {
      ++flowed_;
      keep_flowing();
    });
  }

  void check_progress_of(const Traffic& traffic) {
    const std::uint64_t limit = flowed_ + max_overtakers;
    has_completed_ = false;
    start(traffic, [this] { has_completed_ = true; });
    run_until([&] { return has_completed_ || flowed_ > limit; });
    if (has_completed_ || violation_) return;
    violation_ = fmt::format("one {} still waits after {} operations of a steady flow ({})",
                             traffic.name, max_overtakers, flow_.name);
  }

  void run_until(const std::function<bool()>& condition) {
    const auto is_done = [&] { return violation_ || condition(); };
    simulation_.wait(nullptr, simulation_.network().now() + std::chrono::minutes(1), is_done);
    if (!is_done()) violation_ = fmt::format("a steady flow ({}) has stopped", flow_.name);
  }

  Simulation& simulation_;
  Random& random_;
  std::uint64_t& operations_;
  std::size_t large_bytes_;
  Side sender_;
  Side receiver_;
  Traffic flow_;
  std::uint64_t flowed_ = 0;
  bool has_completed_ = false;
  bool is_over_ = false;
  std::optional<std::string> violation_;
};

}  // namespace

std::optional<std::string> check_lane_fairness(Simulation& simulation, std::uint64_t& operations) {
  return LaneFairness(simulation, operations).check();
}

}  // namespace keel::detail::sim
