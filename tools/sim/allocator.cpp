// Operator new comes in each form that a sanitizer would otherwise supply.
#include "sim/allocator.hpp"

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdlib>
#include <new>

#include "keel/sim.hpp"

namespace {

std::atomic<std::uint64_t> failures = 0;

void* try_allocate(std::size_t size_bytes, std::size_t alignment = 0) noexcept {
  if (keel::sim::allocation_fails()) return ++failures, nullptr;
  if (alignment <= alignof(std::max_align_t))
    return std::malloc(std::max<std::size_t>(size_bytes, 1));
  void* memory = nullptr;
  return posix_memalign(&memory, alignment, size_bytes) == 0 ? memory : nullptr;
}

void* or_throw(void* memory) {
  if (memory == nullptr) throw std::bad_alloc();
  return memory;
}

}  // namespace

std::uint64_t keel::tools::failed_allocations() noexcept { return failures; }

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
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete[](void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t /*size*/) noexcept { std::free(memory); }
void operator delete[](void* memory, std::size_t /*size*/) noexcept { std::free(memory); }
void operator delete(void* memory, std::align_val_t /*alignment*/) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t /*size*/, std::align_val_t /*alignment*/) noexcept {
  std::free(memory);
}
