// Counts a thread's allocations, and makes chosen ones fail. Link `keel_test_allocator` for it.
#pragma once

#include <cstddef>
#include <initializer_list>

namespace keel::test {

/// How often this thread has called `operator new`.
[[nodiscard]] std::size_t allocation_count();
/// The bytes that all threads have from `operator new` now.
[[nodiscard]] std::size_t allocated_bytes();

/// A shortage of memory. It concerns only what runs inside `during`, on the calling thread, so the
/// test's own allocations are neither counted nor failed.
class AllocationFault {
 public:
  enum class Kind {
    single,   // one allocation fails
    lasting,  // that one and all after it fail
  };

  /// The first `successes` allocations succeed.
  AllocationFault(std::size_t successes, Kind kind) : successes_(successes), kind_(kind) {}

  template <class Call>
  decltype(auto) during(Call&& call) {
    const Scope scope(this);
    return call();
  }
  /// For the test's own code inside `during`, such as a handler.
  template <class Call>
  static decltype(auto) suspended(Call&& call) {
    const Scope scope(nullptr);
    return call();
  }

  /// Whether an allocation has failed.
  [[nodiscard]] bool has_fired() const { return has_fired_; }
  /// No more allocations fail.
  void end() { has_ended_ = true; }
  /// For the allocator: whether the allocation that is being made fails.
  [[nodiscard]] bool should_fail();

 private:
  class Scope {
   public:
    explicit Scope(AllocationFault* shortage);
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope();

   private:
    AllocationFault* outer_;
  };

  std::size_t successes_;
  Kind kind_;
  bool has_fired_ = false;
  bool has_ended_ = false;
};

/// Calls `trial` with each of its allocations failing in turn, singly and for good, until it makes
/// no further one. A trial returns false to stop. Returns the number of trials that were struck.
template <class Trial>
std::size_t fail_each_allocation(Trial trial) {
  std::size_t struck = 0;
  for (const AllocationFault::Kind kind :
       {AllocationFault::Kind::single, AllocationFault::Kind::lasting}) {
    for (std::size_t successes = 0;; ++successes, ++struck) {
      AllocationFault shortage(successes, kind);
      if (!trial(shortage)) return struck;
      if (!shortage.has_fired()) break;
    }
  }
  return struck;
}

}  // namespace keel::test
