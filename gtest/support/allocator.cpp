// The global operator new and operator delete, in each form that a sanitizer would otherwise
// supply.
#include "support/allocator.hpp"

#include <malloc.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <new>
#include <utility>

namespace keel::test {
namespace {

thread_local std::size_t allocations = 0;
thread_local AllocationFault* current_shortage = nullptr;
std::atomic<std::size_t> bytes_in_use = 0;

void* try_allocate(std::size_t size_bytes, std::size_t alignment = alignof(std::max_align_t)) {
  ++allocations;
  if (current_shortage != nullptr && current_shortage->should_fail()) return nullptr;
  void* memory = nullptr;
  if (posix_memalign(&memory, std::max(alignment, sizeof(void*)), size_bytes) != 0) return nullptr;
  bytes_in_use.fetch_add(malloc_usable_size(memory), std::memory_order_relaxed);
  return memory;
}

void* or_throw(void* memory) {
  if (memory == nullptr) throw std::bad_alloc();
  return memory;
}

void release(void* memory) {
  if (memory == nullptr) return;
  bytes_in_use.fetch_sub(malloc_usable_size(memory), std::memory_order_relaxed);
  std::free(memory);
}

}  // namespace

std::size_t allocation_count() { return allocations; }

std::size_t allocated_bytes() { return bytes_in_use.load(std::memory_order_relaxed); }

bool AllocationFault::should_fail() {
  if (has_ended_) return false;
  if (successes_ > 0) return --successes_, false;
  has_ended_ = kind_ == Kind::single;
  return has_fired_ = true;
}

AllocationFault::Scope::Scope(AllocationFault* shortage)
    : outer_(std::exchange(current_shortage, shortage)) {}

AllocationFault::Scope::~Scope() { current_shortage = outer_; }

}  // namespace keel::test

using keel::test::or_throw;
using keel::test::release;
using keel::test::try_allocate;

void* operator new(std::size_t size) { return or_throw(try_allocate(size)); }
void* operator new[](std::size_t size) { return or_throw(try_allocate(size)); }
void* operator new(std::size_t size, std::align_val_t alignment) {
  return or_throw(try_allocate(size, static_cast<std::size_t>(alignment)));
}
void* operator new(std::size_t size, const std::nothrow_t& /*tag*/) noexcept {
  return try_allocate(size);
}
void* operator new[](std::size_t size, const std::nothrow_t& /*tag*/) noexcept {
  return try_allocate(size);
}
void operator delete(void* memory) noexcept { release(memory); }
void operator delete[](void* memory) noexcept { release(memory); }
void operator delete(void* memory, std::size_t /*size*/) noexcept { release(memory); }
void operator delete[](void* memory, std::size_t /*size*/) noexcept { release(memory); }
void operator delete(void* memory, std::align_val_t /*alignment*/) noexcept { release(memory); }
void operator delete(void* memory, std::size_t /*size*/, std::align_val_t /*alignment*/) noexcept {
  release(memory);
}
