// Tells the program's operator new whose allocation it is making.
#include "transports/sim/heap.hpp"

#include <utility>

#include "keel/sim.hpp"

namespace keel::detail::sim {
namespace {

thread_local Heap* current_heap = nullptr;

}  // namespace

HeapScope::HeapScope(Heap* heap) noexcept : outer_(std::exchange(current_heap, heap)) {}

HeapScope::~HeapScope() { current_heap = outer_; }

}  // namespace keel::detail::sim

bool keel::sim::allocation_fails() noexcept {
  detail::sim::Heap* heap = detail::sim::current_heap;
  return heap != nullptr && !heap->try_allocate();
}
