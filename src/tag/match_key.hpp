// What a receive accepts: some bits of the tag, and perhaps one source.
#pragma once

#include <cstdint>

#include "keel/operations.hpp"

namespace keel::detail {

/// A message has two names for its source. One is the endpoint on which it came. The other is a
/// worker key, which stands for the remote worker on all its endpoints, and is `Endpoint::none` if
/// there is no such key. The two are separate number spaces, so equal numbers mean nothing.
enum class SourceKind : std::uint32_t { endpoint, worker };

/// Equal meanings are equal values.
struct MatchKey {
  Tag tag;  // no bits outside `mask`
  Tag mask;
  Endpoint source;                         // none for any
  SourceKind kind = SourceKind::endpoint;  // which name `source` is; `endpoint` for any source

  /// The key that accepts this message in the way that `pattern` accepts others.
  [[nodiscard]] static MatchKey like(const MatchKey& pattern, Tag tag, Endpoint endpoint,
                                     Endpoint worker) noexcept {
    const Endpoint source = pattern.is_directed() ? pattern.pick(endpoint, worker) : Endpoint::none;
    return {tag & pattern.mask, pattern.mask, source, pattern.kind};
  }
  [[nodiscard]] bool is_directed() const noexcept { return source != Endpoint::none; }
  [[nodiscard]] bool accepts(Tag message_tag, Endpoint endpoint,
                             Endpoint worker = Endpoint::none) const noexcept {
    return (message_tag & mask) == tag && (!is_directed() || source == pick(endpoint, worker));
  }
  /// A key's pattern is its mask and the kind of source that it names, if any.
  [[nodiscard]] bool has_pattern_of(const MatchKey& other) const noexcept {
    return mask == other.mask && is_directed() == other.is_directed() && kind == other.kind;
  }
  bool operator==(const MatchKey&) const = default;

 private:
  [[nodiscard]] Endpoint pick(Endpoint endpoint, Endpoint worker) const noexcept {
    return kind == SourceKind::worker ? worker : endpoint;
  }
};

}  // namespace keel::detail
