// The active messages that endpoints exchange. Fields are little-endian, as all of Keel's are.
#pragma once

#include <cstdint>
#include <cstring>
#include <optional>
#include <vector>

#include "keel/operations.hpp"
#include "ofi/limits.hpp"

namespace keel::ofi {

/// Keel's endpoint, under another name, because "endpoint" means libfabric's in this folder.
using Connection = keel::Endpoint;

inline constexpr HandlerId request_handler = 1;
inline constexpr HandlerId reply_handler = 2;
inline constexpr HandlerId address_request_handler = 3;
inline constexpr HandlerId address_reply_handler = 4;
inline constexpr HandlerId announcement_handler = 5;
inline constexpr HandlerId key_request_handler = 6;
inline constexpr HandlerId key_reply_handler = 7;

// In a request's header, the extents follow the `RmaRequest`. Up to `small_bytes` of data follow
// them, or follow an `RmaReply`; more goes in the payload. Remote CQ data is the immediate data.

struct RmaRequest {
  /// `confirm` accesses no memory. Its reply shows that all earlier messages have arrived. A flush
  /// of Keel's would not do, since it also confirms those that a closing endpoint will drop.
  enum class Kind : std::uint8_t { confirm, read, write, atomic, fetch_atomic };

  std::uint64_t id = 0;
  Kind kind = Kind::confirm;
  std::uint8_t datatype = 0;
  std::uint16_t op = 0;
  std::uint32_t extent_count = 0;
};
static_assert(sizeof(RmaRequest) == 16);

/// A piece of the target's memory.
struct Extent {
  std::uint64_t key = 0;
  std::uint64_t address = 0;
  std::uint64_t size_bytes = 0;
};
static_assert(sizeof(RmaRequest) + max_extents * sizeof(Extent) + 2 * small_bytes <=
              max_active_header_bytes);

[[nodiscard]] inline std::size_t total_bytes(std::span<const Extent> extents) noexcept {
  std::size_t total = 0;
  for (const Extent& extent : extents) total += extent.size_bytes;
  return total;
}

struct RmaReply {
  std::uint64_t id = 0;
  Status status = Status::ok;
  std::uint32_t reserved = 0;
};
static_assert(sizeof(RmaReply) == 16);

/// Asks for Keel's key to the region that has this libfabric key.
struct KeyRequest {
  std::uint64_t key = 0;
};

/// If the status is `ok`, Keel's packed key follows. With `unsupported`, the target counts
/// accesses, and so needs a request for each.
struct KeyReply {
  std::uint64_t key = 0;
  /// The address by which peers name the region's first byte.
  std::uint64_t origin = 0;
  Status status = Status::ok;
  std::uint32_t reserved = 0;
};
static_assert(sizeof(KeyReply) == 24);

/// Takes a `T` off the front of `bytes`.
template <class T>
[[nodiscard]] std::optional<T> take_head(ConstBytes& bytes) noexcept {
  T head;
  if (bytes.size() < sizeof head) return std::nullopt;
  std::memcpy(&head, bytes.data(), sizeof head);
  bytes = bytes.subspan(sizeof head);
  return head;
}

/// Makes `header` hold only `head`.
template <class T>
void start_header(std::vector<std::byte>& header, const T& head) {
  header.resize(sizeof head);
  std::memcpy(header.data(), &head, sizeof head);
}

}  // namespace keel::ofi
