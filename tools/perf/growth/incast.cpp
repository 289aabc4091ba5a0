// Many senders send without pause to one receiver, which works on each message. The receiver
// measures each sender's share of the messages, and its own memory use.
#include <algorithm>
#include <array>
#include <vector>

#include "perf/growth/workers.hpp"

namespace keel::perf {
namespace {

constexpr std::size_t incast_window = 32;
constexpr std::chrono::microseconds work_per_message{10};

// 4 KiB, of which the first word counts the sender's messages. The tag is the sender's number.
using Payload = std::array<std::uint64_t, 512>;

// Sends until the receiver has gone.
void keep_sending(const GrowthConfig& config, const AddressExchange& addresses, ProcessGroup& group,
                  Tag number) {
  std::vector<Payload> payloads(incast_window);
  std::vector<Request> requests(incast_window, Request(Status::ok));
  Worker worker = make_worker(config);
  const Endpoint receiver = worker.connect(addresses.lookup(0)).value();
  require_transport(config, worker, receiver);
  group.barrier();
  for (std::uint64_t sequence = 0;; ++sequence) {
    const std::size_t slot = sequence % incast_window;
    const Status status = worker.wait(requests[slot]).status;
    if (status == Status::peer_failed || status == Status::outcome_unknown) return;
    require_ok(status, "sending");
    payloads[slot][0] = sequence;
    requests[slot] = worker.send(receiver, number, payloads[slot]);
  }
}

void receive_slowly(const GrowthConfig& config, const AddressExchange& addresses,
                    ProcessGroup& group) {
  Payload payload{};
  Worker worker = make_worker(config);
  addresses.publish(0, worker);
  group.barrier([&] { worker.wait(std::chrono::milliseconds(1)); });
  const std::size_t before_bytes = resident_bytes();
  const std::uint64_t total = config.iterations * config.count;
  std::vector<std::uint64_t> shares(config.count);
  for (std::uint64_t count = 0; count < total; ++count) {
    // This drains the transport into the unexpected queue, as a program with other traffic would.
    worker.progress();
    const Completion done = worker.wait(worker.receive({.mask = 0}, payload));
    require_ok(done.status, "receiving");
    require_equal(payload[0], shares.at(done.message.tag)++);
    const auto finished = Clock::now() + work_per_message;
    while (Clock::now() < finished) {
    }
  }
  const auto report = [&](const char* name, std::uint64_t share) {
    config.report({name,
                   "messages",
                   {static_cast<double>(share)},
                   {static_cast<double>(config.iterations)},
                   total});
  };
  report("least-share", *std::min_element(shares.begin(), shares.end()));
  report("greatest-share", *std::max_element(shares.begin(), shares.end()));
  const double growth =
      static_cast<double>(peak_resident_bytes()) - static_cast<double>(before_bytes);
  config.report({"memory", "MiB", {growth / (1 << 20)}, {}, total});
}

}  // namespace

void send_to_slow_receiver(const GrowthConfig& config) {
  const AddressExchange addresses(1);
  ProcessGroup group(1 + config.count);
  group.run([&](std::size_t rank) {
    pin_to_cpu(config.cpus[rank == 0 ? 0 : 1]);
    rank == 0 ? receive_slowly(config, addresses, group)
              : keep_sending(config, addresses, group, rank - 1);
  });
}

}  // namespace keel::perf
