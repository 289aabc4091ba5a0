// A program that links operator_new.cpp replaces the global allocator with these two functions,
// which it must define.
#pragma once

#include <cstddef>

namespace keel::tools {

/// Returns null if the allocation fails.
[[nodiscard]] void* try_allocate(std::size_t size_bytes, std::size_t alignment) noexcept;
/// `memory` may be null.
void deallocate(void* memory) noexcept;

}  // namespace keel::tools
