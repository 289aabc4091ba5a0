// The memory of one lane, as one side sees it.
#pragma once

#include <cstddef>
#include <cstdint>

#include "base/descriptor.hpp"
#include "base/mapping.hpp"
#include "transports/shm/layout.hpp"

namespace keel::detail::shm {

struct Segment {
  /// Checks an untrusted memory file, and maps it.
  static Result<Segment> map(const Descriptor& file, Side side);

  /// Fills in what the peer needs to know about this side.
  void join(std::uint64_t capabilities) const;
  [[nodiscard]] bool peer_has_joined() const noexcept;

  Mapping mapping;
  Ring outgoing;
  Ring incoming;
  Side side = Side::connector;
};

Result<Descriptor> make_segment_file(std::size_t ring_bytes);

}  // namespace keel::detail::shm
