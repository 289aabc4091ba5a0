// Checks that idle peers do not hold on to the eager credit that a new peer needs.
#include <fmt/core.h>

#include <algorithm>
#include <vector>

#include "sim/workload/fairness.hpp"

namespace keel::detail::sim {
namespace {

constexpr const char* lost_burst = "a burst of messages whose receives were posted did not arrive";

class CreditFairness : NonMovable {
 public:
  CreditFairness(Simulation& simulation, std::uint64_t& operations)
      : simulation_(simulation),
        random_(simulation.network().random()),
        operations_(operations),
        payload_(simulation.network().options().eager_limit_bytes),
        receive_buffer_(payload_.size()),
        receiver_(add_worker()),
        address_(receiver_.address().value()) {}

  std::optional<std::string> check() {
    // A sender that runs out of credit is given more, so each burst takes a part of the pool.
    for (auto idle = random_.between(2, 6); idle > 0; --idle) {
      Worker& sender = add_worker();
      if (!send_burst(sender, sender.connect(address_).value())) return lost_burst;
    }
    Worker& newcomer = add_worker();
    const Endpoint endpoint = newcomer.connect(address_).value();
    ++operations_;
    const Request send = newcomer.send(endpoint, 1, ConstBytes(payload_).first(8));
    if (!succeeds(newcomer, send)) {
      return "a new peer's send of 8 bytes waits for its receive, though no message waits there";
    }
    return check_growth(newcomer, endpoint);
  }

 private:
  // The largest eager message costs more than a peer's initial credit, so the receiver must reclaim
  // credit from idle peers. It does so while the new peer is busy.
  std::optional<std::string> check_growth(Worker& newcomer, Endpoint endpoint) {
    for (int count = 0; count < 3; ++count) {
      pass(std::chrono::milliseconds(300));
      if (!send_burst(newcomer, endpoint)) return lost_burst;
    }
    pass(10 * simulation_.network().options().max_delay);
    ++operations_;
    if (succeeds(newcomer, newcomer.send(endpoint, 1, payload_))) return std::nullopt;
    return "a busy peer gets no credit, while idle ones keep the pool";
  }

  void pass(Duration time) { simulation_.wait(nullptr, simulation_.network().now() + time); }

  Worker& add_worker() {
    const std::string name = fmt::format("node{}", simulation_.network().host_count());
    return simulation_.add_node(name, {}, {}).worker;
  }

  bool succeeds(Worker& worker, Request request) {
    return worker.wait(request, std::chrono::seconds(10)).status == Status::ok;
  }

  bool send_burst(Worker& sender, Endpoint endpoint) {
    std::vector<std::pair<Worker*, Request>> requests;
    for (auto left = random_.between(20, 60); left > 0; --left) {
      requests.emplace_back(&receiver_, receiver_.receive({.tag = 0}, receive_buffer_));
      requests.emplace_back(&sender, sender.send(endpoint, 0, payload_));
    }
    operations_ += requests.size();
    return std::ranges::all_of(
        requests, [this](const auto& each) { return succeeds(*each.first, each.second); });
  }

  Simulation& simulation_;
  Random& random_;
  std::uint64_t& operations_;
  Bytes payload_;
  Bytes receive_buffer_;
  Worker& receiver_;
  Address address_;
};

}  // namespace

std::optional<std::string> check_credit_fairness(Simulation& simulation,
                                                 std::uint64_t& operations) {
  return CreditFairness(simulation, operations).check();
}

}  // namespace keel::detail::sim
