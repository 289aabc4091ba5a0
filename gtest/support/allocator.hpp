// Counts a thread's allocations, and makes chosen ones fail. Link `keel_test_allocator` for it.
#pragma once

#include <cstddef>
#include <initializer_list>

namespace keel::test {

/// How often this thread has called `operator new`.
[[nodiscard]] std::size_t allocation_count();
/// The bytes that are allocated now through `operator new`, by all threads.
[[nodiscard]] std::size_t allocated_bytes();

/// Makes a chosen allocation fail. It applies only inside `during`, on the calling thread, so the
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
  /// Exempts `call` from the fault. Use it for the test's own code inside `during`, such as a
  /// handler.
  template <class Call>
  static decltype(auto) suspended(Call&& call) {
    const Scope scope(nullptr);
    return call();
  }

  /// Whether an allocation has failed.
  [[nodiscard]] bool has_fired() const { return has_fired_; }
  /// No more allocations fail.
  void end() { has_ended_ = true; }
  /// The allocator calls this once for each allocation.
  [[nodiscard]] bool should_fail();

 private:
  class Scope {
   public:
    explicit Scope(AllocationFault* fault);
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

/// Calls `attempt` again and again with a fault at its first allocation, its second, and so on,
/// until the fault no longer fires. It does this for both kinds of fault. An attempt returns false
/// to stop. Returns the number of attempts in which the fault fired.
template <class Attempt>
std::size_t fail_each_allocation(Attempt attempt) {
  std::size_t fired = 0;
  for (const AllocationFault::Kind kind :
       {AllocationFault::Kind::single, AllocationFault::Kind::lasting}) {
    for (std::size_t successes = 0;; ++successes, ++fired) {
      AllocationFault fault(successes, kind);
      if (!attempt(fault)) return fired;
      if (!fault.has_fired()) break;
    }
  }
  return fired;
}

}  // namespace keel::test
