// Decides which values remote memory may hold, given how each access, flush and fence completed. It
// assumes no ordering beyond what the API promises.
#pragma once

#include <array>
#include <deque>
#include <limits>
#include <vector>

#include "sim/workload/run.hpp"

namespace keel::detail::sim {

inline constexpr std::uint64_t no_tick = std::numeric_limits<std::uint64_t>::max();

// A region starts as zeros. It holds words for atomics, then words that take one put's signal each,
// and then bytes for puts and gets.
inline constexpr std::size_t word_bytes = 8;
inline constexpr std::size_t atomic_words = 3;
inline constexpr std::size_t signal_words = 5;
inline constexpr std::size_t data_offset = (atomic_words + signal_words) * word_bytes;

struct RegionRecord {
  Actor* owner = nullptr;
  std::size_t size_bytes = 0;
  Rights rights = Rights::all;
  bool is_of_context = false;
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

/// True for the errors with which a target refuses an access.
[[nodiscard]] constexpr bool is_refusal(Status status) noexcept {
  return status == Status::invalid_key || status == Status::out_of_bounds ||
         status == Status::access_denied;
}

enum class AccessKind : std::uint8_t { put, get, atomic, local_read };

/// A remote access, one block of a batch, or a read of a whole region by its owner.
struct RmaAccess {
  AccessKind kind = AccessKind::local_read;
  RegionRecord* region = nullptr;
  std::uint64_t offset = 0;
  std::size_t length = 0;
  Operation* operation = nullptr;  // its number selects a put's pattern
  /// Where a block lies in the buffer of its batch. Empty for any other access.
  std::optional<std::size_t> offset_in_batch{};
  Atomic atomic{};  // or a put's signal
  RegionRecord* signal_region = nullptr;
  std::uint64_t signal_offset = 0;
  bool reads = false;
  Bytes seen{};
  /// The errors that its arguments deserve, even while its regions stay registered.
  std::vector<Status> errors{};

  std::uint64_t posted_tick = 0;
  /// The tick by which the access is known to have taken effect.
  std::uint64_t done_tick = no_tick;

  /// Notes the error that it deserves if `target` lacks the right.
  void require(const RegionRecord& target, Rights right) {
    if ((target.rights | right) != target.rights) errors.push_back(Status::access_denied);
  }

  [[nodiscard]] bool is_block() const noexcept { return offset_in_batch.has_value(); }
  [[nodiscard]] bool is_valid() const noexcept { return errors.empty(); }
  [[nodiscard]] bool done() const noexcept { return done_tick != no_tick; }
  [[nodiscard]] const EndpointRecord* ep() const {
    return operation != nullptr ? operation->dest.ep : nullptr;
  }
  [[nodiscard]] Status status() const noexcept {
    return operation == nullptr ? Status::ok : operation->outcome.status;
  }
  [[nodiscard]] bool may_have_executed() const noexcept {
    // A target that refuses one group of a batch may have taken the others.
    const bool may_be_partial = is_block() && operation->request.pending() && is_refusal(status());
    return is_valid() &&
           (status() == Status::ok || status() == Status::outcome_unknown || may_be_partial);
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
  /// A null `ep` stands for all of the actor's endpoints.
  void add_fence(const Actor& actor, const EndpointRecord* ep) {
    fences_.push_back({&actor, ep, run_.tick()});
  }
  /// Records the region's contents. A signal that is set proves that its put has taken effect.
  void local_read(RegionRecord& region);
  /// Records that the access has taken effect by `tick`. `how` is the evidence, for a violation.
  void confirm(RmaAccess& access, std::uint64_t tick, std::string_view how);
  /// Marks the accesses that a graceful close has completed. Call it before the last local reads.
  void confirm_by_closes();
  /// Checks all recorded accesses, and forgets them. Every operation must have ended.
  void verify(const std::deque<RegionRecord>& regions);

 private:
  struct Fence {
    const Actor* actor;
    const EndpointRecord* ep;
    std::uint64_t tick;
  };

  void confirm_by_reply(RmaAccess& replied);
  void check_flush(Operation& flush);
  [[nodiscard]] bool was_reported_elsewhere(const RmaAccess& access, const Operation& flush) const;
  [[nodiscard]] bool may_be_refused(const RmaAccess& access, Status status, std::uint64_t by) const;
  [[nodiscard]] bool fenced(const RmaAccess& earlier, const RmaAccess& later) const;
  [[nodiscard]] bool precedes(const RmaAccess& earlier, const RmaAccess& later) const {
    return earlier.done_tick < later.posted_tick || fenced(earlier, later);
  }
  void check_bytes(const RmaAccess& reader);
  void check_word(const RegionRecord& region, std::size_t word);

  Run& run_;
  std::deque<RmaAccess> accesses_;
  std::vector<Operation*> flushes_;
  std::vector<Fence> fences_;
};

}  // namespace keel::detail::sim
