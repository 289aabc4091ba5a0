// Many senders that never let up, and one receiver that works on each message. It counts whose
// messages it gets, and what they cost it in memory.
#include <algorithm>
#include <array>
#include <vector>

#include "perf/growth/workers.hpp"

namespace keel::perf {
namespace {

constexpr std::size_t incast_window = 32;
constexpr std::chrono::microseconds work_per_message{10};

// 4 KiB, of which the first word counts the sender's messages. The tag is the sender's number.
using Parcel = std::array<std::uint64_t, 512>;

// It sends until the receiver has gone.
void keep_sending(const Trial& trial, const Board& board, Crew& crew, Tag number) {
  std::vector<Parcel> parcels(incast_window);
  std::vector<Request> requests(incast_window, Request(Status::ok));
  Worker worker = make_worker(trial);
  const Endpoint receiver = worker.connect(board.address(0)).value();
  wait_for(worker, worker.connected(receiver), "connecting");
  require_transport(trial, worker, receiver);
  crew.meet();
  for (std::uint64_t sequence = 0;; ++sequence) {
    const std::size_t slot = sequence % incast_window;
    const Status status = worker.wait(requests[slot]).status;
    if (status == Status::peer_failed || status == Status::outcome_unknown) return;
    require_ok(status, "sending");
    parcels[slot][0] = sequence;
    requests[slot] = worker.send(receiver, number, parcels[slot]);
  }
}

void receive_slowly(const Trial& trial, const Board& board, Crew& crew) {
  Parcel parcel{};
  Worker worker = make_worker(trial);
  board.post(0, worker);
  crew.meet([&] { worker.wait(std::chrono::milliseconds(1)); });
  const std::size_t before_bytes = resident_bytes();
  const std::uint64_t total = trial.iterations * trial.count;
  std::vector<std::uint64_t> shares(trial.count);
  for (std::uint64_t count = 0; count < total; ++count) {
    // It takes in all that has come, as a program that has other traffic would.
    worker.progress();
    const Completion done = worker.wait(worker.receive({.mask = 0}, parcel));
    require_ok(done.status, "receiving");
    require_equal(parcel[0], shares.at(done.message.tag)++);
    const auto finished = Clock::now() + work_per_message;
    while (Clock::now() < finished) {
    }
  }
  const auto report = [&](const char* name, std::uint64_t share) {
    trial.report({name,
                  "messages",
                  {static_cast<double>(share)},
                  {static_cast<double>(trial.iterations)},
                  total});
  };
  report("least-share", *std::min_element(shares.begin(), shares.end()));
  report("greatest-share", *std::max_element(shares.begin(), shares.end()));
  const double growth =
      static_cast<double>(peak_resident_bytes()) - static_cast<double>(before_bytes);
  trial.report({"memory", "MiB", {growth / (1 << 20)}, {}, total});
}

}  // namespace

void send_to_slow_receiver(const Trial& trial) {
  const Board board(1);
  Crew crew(1 + trial.count);
  crew.run([&](std::size_t rank) {
    pin_to_cpu(trial.cpus[rank == 0 ? 0 : 1]);
    rank == 0 ? receive_slowly(trial, board, crew) : keep_sending(trial, board, crew, rank - 1);
  });
}

}  // namespace keel::perf
