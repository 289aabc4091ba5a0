// What a receive accepts: some bits of the tag, and perhaps one source.
#pragma once

#include <cstdint>

#include "keel/operations.hpp"

namespace keel::detail {

/// Stands for one remote worker on all its endpoints. It is `none` for a client of a listener.
enum class WorkerKey : std::uint64_t { none = 0 };

/// A receive names its source either by an `Endpoint` or by a `WorkerKey`.
enum class SourceKind : std::uint32_t { endpoint, worker };

/// Two keys that accept the same messages are equal.
struct MatchKey {
  Tag tag;  // no bits outside `mask`
  Tag mask;
  std::uint64_t source = 0;  // zero for any source, and `kind` is then `endpoint`
  SourceKind kind = SourceKind::endpoint;

  [[nodiscard]] static MatchKey of(const Match& match, Endpoint source = Endpoint::none) noexcept {
    return {match.tag & match.mask, match.mask, static_cast<std::uint64_t>(source)};
  }
  [[nodiscard]] static MatchKey of(const Match& match, WorkerKey source) noexcept {
    return {match.tag & match.mask, match.mask, static_cast<std::uint64_t>(source),
            SourceKind::worker};
  }
  /// The key that has the pattern of `example`, and that accepts this message.
  [[nodiscard]] static MatchKey like(const MatchKey& example, Tag tag, Endpoint endpoint,
                                     WorkerKey worker) noexcept {
    const std::uint64_t source = example.is_directed() ? example.pick(endpoint, worker) : 0;
    return {tag & example.mask, example.mask, source, example.kind};
  }
  [[nodiscard]] bool is_directed() const noexcept { return source != 0; }
  [[nodiscard]] bool accepts(Tag message_tag, Endpoint endpoint, WorkerKey worker) const noexcept {
    return (message_tag & mask) == tag && (!is_directed() || source == pick(endpoint, worker));
  }
  /// A key's pattern is its mask and the kind of source that it names, if any.
  [[nodiscard]] bool has_pattern_of(const MatchKey& other) const noexcept {
    return mask == other.mask && is_directed() == other.is_directed() && kind == other.kind;
  }
  bool operator==(const MatchKey&) const = default;

 private:
  [[nodiscard]] std::uint64_t pick(Endpoint endpoint, WorkerKey worker) const noexcept {
    return kind == SourceKind::worker ? static_cast<std::uint64_t>(worker)
                                      : static_cast<std::uint64_t>(endpoint);
  }
};

}  // namespace keel::detail
