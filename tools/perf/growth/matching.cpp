// What a message costs its receiver when the queue is deep. One thread drives both workers, and
// only the receiver's calls are timed: taking the message in, matching it, and collecting.
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <optional>
#include <vector>

#include "perf/growth/workers.hpp"

namespace keel::perf {
namespace {

constexpr std::size_t shallow_depth = 10;

// As MPI libraries do, a tag has the sender's rank in one half and MPI's tag in the other. Both
// halves are distinct here, so that a receive which ignores either still names one message.
constexpr Tag rank_bits = 0xffffffff00000000;
constexpr Tag tag_of(std::size_t index) { return Tag{index} << 32 | index; }

struct Masks {
  std::string_view name;
  /// Receives use these masks in rotation. One that matches the rank also names the endpoint.
  std::array<Tag, 3> masks;
};
constexpr std::array mask_table = {
    Masks{"exact", {~Tag{0}, ~Tag{0}, ~Tag{0}}},
    Masks{"any-source", {~rank_bits, ~rank_bits, ~rank_bits}},
    Masks{"any-tag", {rank_bits, rank_bits, rank_bits}},
    Masks{"mixed", {~Tag{0}, ~rank_bits, rank_bits}},
};

enum class Queue {
  posted,
  // Matched by `claim`. Once the sender is out of credit, a message arrives as an RTS. Fetching its
  // payload is not part of matching, and is not timed.
  unexpected,
  // Matched by `receive`, so that the rendezvous is timed too.
  fetched,
};

class Matching {
 public:
  Matching(const GrowthConfig& config, const Masks& masks, Queue queue)
      : masks_(masks),
        queue_(queue),
        sent_(config.count),
        received_(config.count),
        receives_(config.count),
        pair_(config, make_context(config)) {
    pair_.sender.on_active(reply_id, [](const ActiveMessage&) {});
  }

  /// Fills and empties a queue of `depth`, until about `messages` have passed. The value is in
  /// nanoseconds a message.
  Sample run(std::size_t depth, std::size_t messages) {
    const std::size_t passes = messages / depth;
    elapsed_us_ = 0;
    for (std::size_t pass = 0; pass < passes; ++pass) fill_and_empty(depth);
    return {1000 * elapsed_us_ / static_cast<double>(passes * depth), passes * depth};
  }

 private:
  static constexpr HandlerId reply_id = 1;

  template <class Work>
  void timed(Work work) {
    const auto start = Clock::now();
    work();
    elapsed_us_ += microseconds_since(start);
  }

  // The side that comes second, sends or receives, goes in reverse order. Each batch is as long as
  // the shallow queue, so both depths read the clock and switch workers equally often.
  void fill_and_empty(std::size_t depth) {
    for (std::size_t first = 0; first < depth; first += shallow_depth) {
      const std::size_t end = std::min(first + shallow_depth, depth);
      queue_ == Queue::posted ? post(first, end) : send(first, end);
    }
    for (std::size_t end = depth; end > 0;) {
      const std::size_t first = end - std::min(shallow_depth, end);
      if (queue_ == Queue::posted) send(end, first);
      if (queue_ == Queue::unexpected) claim(end, first);
      if (queue_ == Queue::fetched) post(end, first);
      collect(first, end);
      end = first;
    }
    for (const Request request : sends_) pair_.await(pair_.sender, request, "sending");
    sends_.clear();
  }

  // Goes through the indexes between two bounds, up or down.
  template <class Each>
  static void walk(std::size_t from, std::size_t to, Each each) {
    while (from != to) each(from < to ? from++ : --from);
  }

  [[nodiscard]] Match match_of(std::size_t index) const {
    const Tag mask = masks_.masks[index % masks_.masks.size()];
    return {tag_of(index), mask, (mask & rank_bits) != 0 ? Target(pair_.to_sender) : Target()};
  }
  MutableBuffers buffer_of(std::size_t index) { return {&received_[index], sizeof(std::uint64_t)}; }

  void post(std::size_t from, std::size_t to) {
    timed([&] {
      walk(from, to, [this](std::size_t index) {
        receives_[index] = pair_.receiver.receive(match_of(index), buffer_of(index));
      });
    });
  }

  void claim(std::size_t from, std::size_t to) {
    std::array<Claim, shallow_depth> claims{};
    timed([&] {
      walk(from, to, [&](std::size_t index) {
        std::optional<ClaimedMessage> claimed;
        while (!(claimed = pair_.receiver.claim(match_of(index)).value())) pair_.progress();
        claims[index - to] = claimed->claim;
      });
    });
    walk(from, to, [&](std::size_t index) {
      receives_[index] = pair_.receiver.receive(claims[index - to], buffer_of(index));
    });
  }

  void send(std::size_t from, std::size_t to) {
    walk(from, to, [this](std::size_t index) {
      sent_[index] = ++last_word_;
      const Request request = pair_.sender.send(pair_.to_receiver, tag_of(index),
                                                {&sent_[index], sizeof(std::uint64_t)});
      if (request.status() != Status::ok) sends_.push_back(request);
    });
    pair_.sender.progress();
    timed([this] {
      while (pair_.receiver.progress() != 0) {
      }
    });
    // A receiver that never replies delays its reads to batch them. With one thread, nothing more
    // would arrive in that time, so the receiver replies.
    pair_.await(pair_.receiver, pair_.receiver.send_active(pair_.to_sender, reply_id, {}, {}),
                "answering");
    pair_.progress();
  }

  void collect(std::size_t first, std::size_t end) {
    const double before_us = elapsed_us_;
    for (std::size_t next = first; next < end; pair_.sender.progress()) {
      timed([&] {
        while (next < end && has_succeeded(pair_.receiver, receives_[next], "receiving")) ++next;
        if (next < end) pair_.receiver.progress();
      });
    }
    if (queue_ == Queue::unexpected) elapsed_us_ = before_us;
    walk(first, end, [this](std::size_t index) { require_equal(received_[index], sent_[index]); });
  }

  const Masks& masks_;
  Queue queue_;
  std::vector<std::uint64_t> sent_;
  std::vector<std::uint64_t> received_;
  std::vector<Request> receives_;
  std::vector<Request> sends_;
  std::uint64_t last_word_ = 0;
  double elapsed_us_ = 0;
  WorkerPair pair_;
};

void compare_depths(const GrowthConfig& config, std::string name, const Masks& masks, Queue queue) {
  // Each has its own workers, so that the shallow queue never has a deep one's tables.
  Matching deep(config, masks, queue);
  Matching shallow(config, masks, queue);
  (void)deep.run(config.count, config.count);
  const std::size_t depth = std::min(shallow_depth, config.count);
  config.report(alternate(
      config, std::move(name), "ns", [&] { return deep.run(config.count, config.count); },
      [&] { return shallow.run(depth, std::max(depth, config.count / 10)); }));
}

}  // namespace

void match_in_deep_queues(const GrowthConfig& config) {
  pin_to_cpu(config.cpus[0]);
  for (const Masks& masks : mask_table) {
    compare_depths(config, fmt::format("posted-{}", masks.name), masks, Queue::posted);
  }
  for (const Masks& masks : mask_table) {
    compare_depths(config, fmt::format("unexpected-{}", masks.name), masks, Queue::unexpected);
  }
  compare_depths(config, "unexpected-fetched", mask_table[0], Queue::fetched);
}

}  // namespace keel::perf
