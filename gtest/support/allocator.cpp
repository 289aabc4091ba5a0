// Allocates for the operator new of the tests, counts, and injects failures.
#include "support/allocator.hpp"

#include <malloc.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <utility>

#include "operator_new.hpp"

namespace keel::test {
namespace {

thread_local std::size_t allocations = 0;
thread_local AllocationFault* current_fault = nullptr;
std::atomic<std::size_t> bytes_in_use = 0;

}  // namespace

std::size_t allocation_count() { return allocations; }

std::size_t allocated_bytes() { return bytes_in_use.load(std::memory_order_relaxed); }

bool AllocationFault::should_fail() {
  if (has_ended_) return false;
  if (successes_ > 0) return --successes_, false;
  has_ended_ = kind_ == Kind::single;
  return has_fired_ = true;
}

AllocationFault::Scope::Scope(AllocationFault* fault)
    : outer_(std::exchange(current_fault, fault)) {}

AllocationFault::Scope::~Scope() { current_fault = outer_; }

}  // namespace keel::test

void* keel::tools::try_allocate(std::size_t size_bytes, std::size_t alignment) noexcept {
  ++test::allocations;
  if (test::current_fault != nullptr && test::current_fault->should_fail()) return nullptr;
  void* memory = nullptr;
  if (posix_memalign(&memory, std::max(alignment, sizeof(void*)), size_bytes) != 0) return nullptr;
  test::bytes_in_use.fetch_add(malloc_usable_size(memory), std::memory_order_relaxed);
  return memory;
}

void keel::tools::deallocate(void* memory) noexcept {
  if (memory == nullptr) return;
  test::bytes_in_use.fetch_sub(malloc_usable_size(memory), std::memory_order_relaxed);
  std::free(memory);
}
