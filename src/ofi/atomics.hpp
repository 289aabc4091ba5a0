// Which atomic operations there are, and what each does to memory.
#pragma once

#include <rdma/fi_atomic.h>

#include "keel/buffers.hpp"

namespace keel::ofi {

/// `fi_query_atomic`. `flags` tells the family: none, `FI_FETCH_ATOMIC` or `FI_COMPARE_ATOMIC`.
int query_atomic(fid_domain* domain, fi_datatype datatype, fi_op op, fi_atomic_attr* attributes,
                 std::uint64_t flags) noexcept;

/// Updates each element of `memory`, and copies its old value to `earlier`. `operands` has one
/// value for each element, followed by any compare values. Returns false if the sizes disagree.
[[nodiscard]] bool apply_atomic(unsigned datatype, unsigned op,
                                std::span<const MutableBytes> memory, ConstBytes operands,
                                MutableBytes earlier) noexcept;

}  // namespace keel::ofi
