// The C++ packers and unpackers that lie inside their C structs.
#pragma once

#include "keel/buffers.hpp"

namespace keel::capi {

/// `data` is the argument of a call with `KEEL_PACKED`. These refuse one that `keel_make_packer` or
/// `keel_make_unpacker` has not filled.
[[nodiscard]] Packer& packer_at(const void* data);
[[nodiscard]] Unpacker& unpacker_at(const void* data);

}  // namespace keel::capi
