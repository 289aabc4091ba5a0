// The frame of a packed address or rkey: a magic number, a version, a size and a checksum.
#pragma once

#include <cstdint>
#include <string_view>

#include "base/bytes.hpp"
#include "keel/status.hpp"

namespace keel::detail {

struct PackedFormat {
  std::uint16_t magic;
  std::uint16_t version;
  std::string_view name;
  std::string_view source;  // the call that makes such bytes
  Status when_damaged;
};

[[nodiscard]] Bytes seal(const PackedFormat& format, ConstBytes body);
/// Checks the frame, and returns the body, which points into `packed`.
Result<ConstBytes> unseal(const PackedFormat& format, ConstBytes packed);

[[nodiscard]] Error damaged(const PackedFormat& format, std::string_view how);

}  // namespace keel::detail
