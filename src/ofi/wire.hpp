// The active messages that endpoints exchange. Fields are little-endian, as all of Keel's are.
#pragma once

#include <cstdint>
#include <cstring>
#include <optional>
#include <vector>

#include "keel/operations.hpp"
#include "ofi/limits.hpp"

namespace keel::ofi {

/// A connection of Keel's, whose own word for it is taken here by libfabric's endpoint.
using Connection = keel::Endpoint;

inline constexpr HandlerId question_handler = 1;
inline constexpr HandlerId answer_handler = 2;
inline constexpr HandlerId address_request_handler = 3;
inline constexpr HandlerId address_reply_handler = 4;
inline constexpr HandlerId introduction_handler = 5;

// A question's header goes on with its extents. Up to `small_bytes` of data follow those, or an
// answer, in the header; more is the message's payload. Remote CQ data is the immediate data.

struct Question {
  /// To `confirm` is only to answer, which shows that all earlier messages have arrived.
  enum class Kind : std::uint8_t { confirm, read, write, update, fetch };

  std::uint64_t id = 0;
  Kind kind = Kind::confirm;
  std::uint8_t datatype = 0;
  std::uint16_t op = 0;
  std::uint32_t extent_count = 0;
};
static_assert(sizeof(Question) == 16);

/// A piece of the target's memory.
struct Extent {
  std::uint64_t key = 0;
  std::uint64_t address = 0;
  std::uint64_t size_bytes = 0;
};
static_assert(sizeof(Question) + max_extents * sizeof(Extent) + 2 * small_bytes <=
              max_active_header_bytes);

[[nodiscard]] inline std::size_t total_bytes(std::span<const Extent> extents) noexcept {
  std::size_t total = 0;
  for (const Extent& extent : extents) total += extent.size_bytes;
  return total;
}

struct Answer {
  std::uint64_t id = 0;
  Status status = Status::ok;
  std::uint32_t reserved = 0;
};
static_assert(sizeof(Answer) == 16);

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
