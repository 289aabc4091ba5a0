// The global operator new and operator delete. The standard library's other forms call the basic
// ones, but a sanitizer's do not, so each form that Keel uses is replaced here.
#include "operator_new.hpp"

#include <new>

namespace {

using keel::tools::deallocate;
using keel::tools::try_allocate;

constexpr std::size_t default_alignment = alignof(std::max_align_t);

void* allocate(std::size_t size_bytes, std::size_t alignment = default_alignment) {
  void* memory = try_allocate(size_bytes, alignment);
  if (memory == nullptr) throw std::bad_alloc();
  return memory;
}

}  // namespace

void* operator new(std::size_t size) { return allocate(size); }
void* operator new[](std::size_t size) { return allocate(size); }
void* operator new(std::size_t size, std::align_val_t alignment) {
  return allocate(size, static_cast<std::size_t>(alignment));
}
void* operator new(std::size_t size, const std::nothrow_t& /*tag*/) noexcept {
  return try_allocate(size, default_alignment);
}
void* operator new[](std::size_t size, const std::nothrow_t& /*tag*/) noexcept {
  return try_allocate(size, default_alignment);
}
void operator delete(void* memory) noexcept { deallocate(memory); }
void operator delete[](void* memory) noexcept { deallocate(memory); }
void operator delete(void* memory, std::size_t /*size*/) noexcept { deallocate(memory); }
void operator delete[](void* memory, std::size_t /*size*/) noexcept { deallocate(memory); }
void operator delete(void* memory, std::align_val_t /*alignment*/) noexcept { deallocate(memory); }
void operator delete(void* memory, std::size_t /*size*/, std::align_val_t /*alignment*/) noexcept {
  deallocate(memory);
}
