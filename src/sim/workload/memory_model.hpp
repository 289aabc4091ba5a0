// What remote memory may hold, given what each access, flush and fence was told. It assumes no
// order but the ones that the API promises.
#pragma once

#include <array>
#include <deque>
#include <limits>
#include <vector>

#include "sim/workload/run.hpp"

namespace keel::detail::sim {

inline constexpr std::uint64_t no_tick = std::numeric_limits<std::uint64_t>::max();

/// A region: words for atomics, words that take one signal each, and bytes for puts and gets. All
/// of it starts as zero.
struct RegionRecord {
  static constexpr std::size_t word_bytes = 8;
  static constexpr std::size_t atomic_words = 3;
  static constexpr std::size_t signal_words = 5;
  static constexpr std::size_t data_offset = (atomic_words + signal_words) * word_bytes;

  Actor* owner = nullptr;
  std::size_t size_bytes = 0;
  Rights rights = Rights::all;
  Region handle = Region::none;
  RemoteKey key{};
  Buffer storage{};  // empty if the worker has allocated the memory
  MutableBytes memory{};
  std::uint64_t ended_tick = no_tick;

  std::array<std::size_t, atomic_words> atomics{};
  std::size_t signals = 0;
  std::size_t local_reads = 0;

  [[nodiscard]] bool registered() const noexcept { return ended_tick == no_tick; }
};

/// A remote access, or the owner's own look at all of a region.
struct RmaAccess {
  enum class Kind : std::uint8_t { put, get, atomic, local_read };

  Kind kind = Kind::local_read;
  RegionRecord* region = nullptr;
  std::uint64_t offset = 0;
  std::size_t length = 0;
  Operation* operation = nullptr;  // whose number is a put's pattern
  Atomic atomic{};                 // or a put's signal
  RegionRecord* signal_region = nullptr;
  std::uint64_t signal_offset = 0;
  bool reads = false;
  Bytes seen{};
  /// What is wrong with it, whatever becomes of its regions.
  std::vector<Status> expected_errors{};

  std::uint64_t posted_tick = 0;
  /// By when it is known to have taken effect.
  std::uint64_t done_tick = no_tick;

  [[nodiscard]] bool done() const noexcept { return done_tick != no_tick; }
  [[nodiscard]] Status status() const noexcept {
    return operation == nullptr ? Status::ok : operation->outcome.status;
  }
  [[nodiscard]] bool may_have_executed() const noexcept {
    return expected_errors.empty() &&
           (status() == Status::ok || status() == Status::outcome_unknown);
  }
  /// When the first of its regions was deregistered.
  [[nodiscard]] std::uint64_t deregistered_tick() const noexcept {
    return std::min(region->ended_tick,
                    signal_region == nullptr ? no_tick : signal_region->ended_tick);
  }
};

class MemoryModel : NonMovable {
 public:
  explicit MemoryModel(Run& run) : run_(run) {}

  RmaAccess& add(RmaAccess access) { return accesses_.emplace_back(std::move(access)); }
  void add_flush(Operation& flush) { flushes_.push_back(&flush); }
  /// With no tie, it is on all of the actor's.
  void add_fence(const Actor& actor, const EndpointRecord* ep) {
    fences_.push_back({&actor, ep, run_.tick()});
  }
  /// Records what the region holds now. A signal that is there vouches for its put.
  void local_read(RegionRecord& region);
  /// Takes what graceful closes promise. It comes before the last looks.
  void confirm_by_closes();
  /// Checks, and forgets, all so far. Every operation has ended.
  void verify();

 private:
  struct Fence {
    const Actor* actor;
    const EndpointRecord* ep;
    std::uint64_t tick;
  };

  void confirm(RmaAccess& access, std::uint64_t tick, std::string_view how);
  void confirm_by_reply(RmaAccess& replied);
  void check_flush(Operation& flush);
  [[nodiscard]] bool was_reported_elsewhere(const RmaAccess& access, const Operation& flush) const;
  [[nodiscard]] bool may_be_refused(const RmaAccess& access, Status status, std::uint64_t by) const;
  [[nodiscard]] bool fenced(const RmaAccess& earlier, const RmaAccess& later) const;
  [[nodiscard]] bool precedes(const RmaAccess& earlier, const RmaAccess& later) const {
    return earlier.done_tick < later.posted_tick || fenced(earlier, later);
  }
  void check_bytes(const RmaAccess& read);
  void check_word(const RegionRecord& region, std::size_t word);

  Run& run_;
  std::deque<RmaAccess> accesses_;
  std::vector<Operation*> flushes_;
  std::vector<Fence> fences_;
};

}  // namespace keel::detail::sim
