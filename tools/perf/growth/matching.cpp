// What a message costs its receiver when the queue is deep. One thread drives both workers, and
// only the receiver's calls are timed: posting the receive, taking the message in, and collecting.
#include <fmt/core.h>

#include <algorithm>
#include <array>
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
  /// Receives take these in turn. One that names the rank also names the endpoint.
  std::array<Tag, 3> masks;
};
constexpr std::array mask_table = {
    Masks{"exact", {~Tag{0}, ~Tag{0}, ~Tag{0}}},
    Masks{"any-source", {~rank_bits, ~rank_bits, ~rank_bits}},
    Masks{"any-tag", {rank_bits, rank_bits, rank_bits}},
    Masks{"mixed", {~Tag{0}, ~rank_bits, rank_bits}},
};

class Matching {
 public:
  Matching(const Trial& trial, const Masks& masks, bool is_unexpected)
      : masks_(masks),
        is_unexpected_(is_unexpected),
        sent_(trial.count),
        received_(trial.count),
        receives_(trial.count),
        couple_(trial, make_context(trial)) {}

  /// Fills and empties a queue of `depth`, until as many have passed as the deepest holds. The
  /// value is in nanoseconds a message.
  Sample run(std::size_t depth) {
    const std::size_t passes = sent_.size() / depth;
    elapsed_us_ = 0;
    for (std::size_t pass = 0; pass < passes; ++pass) fill_and_empty(depth);
    return {1000 * elapsed_us_ / static_cast<double>(passes * depth), passes * depth};
  }

 private:
  template <class Work>
  void timed(Work work) {
    const auto start = Clock::now();
    work();
    elapsed_us_ += microseconds_since(start);
  }

  // Whatever comes second comes in reverse order. It all goes in batches as long as the shallow
  // queue, so that both depths read the clock and turn to the other worker equally often.
  void fill_and_empty(std::size_t depth) {
    for (std::size_t first = 0; first < depth; first += shallow_depth) {
      const std::size_t end = std::min(first + shallow_depth, depth);
      is_unexpected_ ? send(first, end) : post(first, end);
    }
    for (std::size_t end = depth; end > 0;) {
      const std::size_t first = end - std::min(shallow_depth, end);
      is_unexpected_ ? post(end, first) : send(end, first);
      collect(first, end);
      end = first;
    }
    for (const Request request : sends_) couple_.await(couple_.sender, request, "sending");
    sends_.clear();
  }

  // Goes through the indexes between two bounds, up or down.
  template <class Each>
  static void walk(std::size_t from, std::size_t to, Each each) {
    while (from != to) each(from < to ? from++ : --from);
  }

  void post(std::size_t from, std::size_t to) {
    timed([&] {
      walk(from, to, [this](std::size_t index) {
        const Tag mask = masks_.masks[index % masks_.masks.size()];
        const Target source = (mask & rank_bits) != 0 ? Target(couple_.to_sender) : Target();
        receives_[index] = couple_.receiver.receive({tag_of(index), mask, source},
                                                    {&received_[index], sizeof(std::uint64_t)});
      });
    });
  }

  void send(std::size_t from, std::size_t to) {
    walk(from, to, [this](std::size_t index) {
      sent_[index] = ++last_word_;
      const Request request = couple_.sender.send(couple_.to_receiver, tag_of(index),
                                                  {&sent_[index], sizeof(std::uint64_t)});
      if (request.status() != Status::ok) sends_.push_back(request);
    });
    couple_.sender.progress();
    timed([this] {
      while (couple_.receiver.progress() != 0) {
      }
    });
  }

  void collect(std::size_t first, std::size_t end) {
    for (std::size_t next = first; next < end; couple_.sender.progress()) {
      timed([&] {
        while (next < end && has_succeeded(couple_.receiver, receives_[next], "receiving")) ++next;
        if (next < end) couple_.receiver.progress();
      });
    }
    walk(first, end, [this](std::size_t index) { require_equal(received_[index], sent_[index]); });
  }

  const Masks& masks_;
  bool is_unexpected_;
  std::vector<std::uint64_t> sent_;
  std::vector<std::uint64_t> received_;
  std::vector<Request> receives_;
  std::vector<Request> sends_;
  std::uint64_t last_word_ = 0;
  double elapsed_us_ = 0;
  Couple couple_;
};

}  // namespace

void match_in_deep_queues(const Trial& trial) {
  pin_to_cpu(trial.cpus[0]);
  for (const bool is_unexpected : {false, true}) {
    for (const Masks& masks : mask_table) {
      // Each has its own workers, so that the shallow queue never has a deep one's tables.
      Matching deep(trial, masks, is_unexpected);
      Matching shallow(trial, masks, is_unexpected);
      (void)deep.run(trial.count);
      trial.report(alternate(
          trial, fmt::format("{}-{}", is_unexpected ? "unexpected" : "posted", masks.name), "ns",
          [&] { return deep.run(trial.count); },
          [&] { return shallow.run(std::min(shallow_depth, trial.count)); }));
    }
  }
}

}  // namespace keel::perf
