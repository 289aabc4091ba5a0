// What remote memory may hold, given what each access, flush and fence was told. It assumes no
// order but the ones that the API promises.
#pragma once

#include <array>
#include <deque>
#include <limits>
#include <vector>

#include "sim/workload/run.hpp"

namespace keel::detail::sim {

inline constexpr std::uint64_t no_turn = std::numeric_limits<std::uint64_t>::max();

/// A region: words for atomics, words that take one signal each, and bytes for puts and gets. All
/// of it starts as zero.
struct Area {
  static constexpr std::size_t word_bytes = 8;
  static constexpr std::size_t atomic_words = 3;
  static constexpr std::size_t signal_words = 5;
  static constexpr std::size_t data_offset = (atomic_words + signal_words) * word_bytes;

  Actor* owner = nullptr;
  std::size_t size_bytes = 0;
  Rights rights = Rights::all;
  Region region = Region::none;
  RemoteKey key{};
  Buffer storage{};  // empty if the worker has allocated the memory
  MutableBytes memory{};
  std::uint64_t ended_turn = no_turn;

  std::array<std::size_t, atomic_words> atomics{};
  std::size_t signals = 0;
  std::size_t looks = 0;

  [[nodiscard]] bool registered() const noexcept { return ended_turn == no_turn; }
};

/// A remote access, or the owner's own look at all of a region.
struct Touch {
  enum class Kind : std::uint8_t { put, get, atomic, look };

  Kind kind = Kind::look;
  Area* area = nullptr;
  std::uint64_t offset = 0;
  std::size_t length = 0;
  Operation* operation = nullptr;  // whose number is a put's pattern
  Atomic atomic{};                 // or a put's signal
  Area* signal_area = nullptr;
  std::uint64_t signal_offset = 0;
  bool reads = false;
  Bytes seen{};
  /// What is wrong with it, whatever becomes of its regions.
  std::vector<Status> flaws{};

  std::uint64_t posted_turn = 0;
  /// By when it is known to have taken effect.
  std::uint64_t done_turn = no_turn;

  [[nodiscard]] bool done() const noexcept { return done_turn != no_turn; }
  [[nodiscard]] Status status() const noexcept {
    return operation == nullptr ? Status::ok : operation->outcome.status;
  }
  [[nodiscard]] bool may_have_acted() const noexcept {
    return flaws.empty() && (status() == Status::ok || status() == Status::outcome_unknown);
  }
  /// When the first of its regions was deregistered.
  [[nodiscard]] std::uint64_t last_turn() const noexcept {
    return std::min(area->ended_turn, signal_area == nullptr ? no_turn : signal_area->ended_turn);
  }
};

class MemoryModel : NonMovable {
 public:
  explicit MemoryModel(Run& run) : run_(run) {}

  Touch& add(Touch touch) { return touches_.emplace_back(std::move(touch)); }
  void add_flush(Operation& flush) { flushes_.push_back(&flush); }
  /// With no tie, it is on all of the actor's.
  void add_fence(const Actor& actor, const Tie* tie) {
    fences_.push_back({&actor, tie, run_.turn()});
  }
  /// Records what the region holds now. A signal that is there vouches for its put.
  void look(Area& area);
  /// Takes what graceful closes promise. It comes before the last looks.
  void credit_closes();
  /// Checks, and forgets, all so far. Every operation has ended.
  void audit();

 private:
  struct Fence {
    const Actor* actor;
    const Tie* tie;
    std::uint64_t turn;
  };

  void confirm(Touch& touch, std::uint64_t turn, std::string_view how);
  void credit_answer(Touch& answered);
  void judge_flush(Operation& flush);
  [[nodiscard]] bool was_reported_elsewhere(const Touch& touch, const Operation& flush) const;
  [[nodiscard]] bool may_be_refused(const Touch& touch, Status status, std::uint64_t by) const;
  [[nodiscard]] bool fenced(const Touch& earlier, const Touch& later) const;
  [[nodiscard]] bool precedes(const Touch& earlier, const Touch& later) const {
    return earlier.done_turn < later.posted_turn || fenced(earlier, later);
  }
  void check_bytes(const Touch& sight);
  void check_word(const Area& area, std::size_t word);

  Run& run_;
  std::deque<Touch> touches_;
  std::vector<Operation*> flushes_;
  std::vector<Fence> fences_;
};

}  // namespace keel::detail::sim
