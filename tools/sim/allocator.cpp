// Allocates for keel-sim's operator new, unless the simulator injects a failure.
#include "sim/allocator.hpp"

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdlib>

#include "keel/sim.hpp"
#include "operator_new.hpp"

namespace keel::tools {
namespace {

std::atomic<std::uint64_t> failures = 0;

}  // namespace

void* try_allocate(std::size_t size_bytes, std::size_t alignment) noexcept {
  if (sim::allocation_fails()) return ++failures, nullptr;
  if (alignment <= alignof(std::max_align_t))
    return std::malloc(std::max<std::size_t>(size_bytes, 1));
  void* memory = nullptr;
  return posix_memalign(&memory, alignment, size_bytes) == 0 ? memory : nullptr;
}

void deallocate(void* memory) noexcept { std::free(memory); }

std::uint64_t failed_allocations() noexcept { return failures; }

}  // namespace keel::tools
