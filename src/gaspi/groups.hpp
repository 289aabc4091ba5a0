// Groups, and the collectives that run on them.
#pragma once

#include <functional>

#include "gaspi/job.hpp"

namespace keel::gaspi {

/// The same number on every rank for the same values.
template <class Values>
std::uint64_t fingerprint(const Values& values) {
  std::uint64_t hash = 0;
  for (const std::uint64_t value : values) {
    hash = (hash + value + 1) * 0x9e3779b97f4a7c15;
    hash ^= hash >> 29;
  }
  return hash;
}

enum class CollectiveKind : std::uint64_t { barrier, reduction, user_reduction, segment };

/// What a call gives to `run_collective`. A barrier is a reduction of no bytes.
struct Reduction {
  CollectiveKind kind = CollectiveKind::barrier;
  /// Together with `kind`, these must be equal on all members.
  std::array<std::uint64_t, 3> parameters{};
  /// It may differ between members, like the ID that each gives a new segment.
  std::uint64_t local_parameter = 0;
  const void* input = nullptr;
  void* output = nullptr;
  std::size_t size_bytes = 0;
  /// Runs without the lock.
  std::function<gaspi_return_t(void* left, void* right, void* result)> combine{};
  /// Runs under the lock when the collective is entered, but not when it is continued. After an
  /// error this rank does not enter. Requests that it sends get replies before any member finishes.
  std::function<gaspi_return_t(const Group&)> prepare{};
  /// Runs under the lock when the collective has ended, and may change the result.
  std::function<gaspi_return_t(const Group&, gaspi_return_t)> conclude{};
};

/// It takes the lock itself.
gaspi_return_t run_collective(Job& job, gaspi_group_t id, const Reduction& reduction,
                              const Deadline& deadline);

// These need the lock.

std::shared_ptr<Group> make_group_of_all(const Job& job);
std::vector<Step> plan_steps(std::size_t own_index, std::size_t member_count);
Group* find_group(const Job& job, std::uint64_t token);
void withdraw_offer(Job& job, Group& group);
/// Tells the members that this rank will finish no collective after `last_possible`.
void announce_limit(Job& job, Group& group, std::uint64_t last_possible);
/// Fails the active collective on every member. A thread that is in it gets the error.
void fail_collective(Job& job, Group& group);
/// Removes the segment that the group's active collective is making, if any.
void drop_unfinished_segment(Job& job, const Group& group);
void on_member_gone(Job& job, Group& group, gaspi_rank_t rank);

}  // namespace keel::gaspi
