// What a transmission gives to the worker, and the copy of that which is kept while it waits.
#pragma once

#include <vector>

#include "ofi/operation.hpp"

namespace keel::ofi {

/// A tagged message, or an access in the form of a request to the target's handler.
struct Outgoing {
  Tag tag = 0;
  ConstBuffers data{};
  SendOptions options{};

  /// Null for a tagged message. The fields below are only for an access.
  const RmaRequest* request = nullptr;
  std::span<const Extent> extents{};
  ConstBytes header{};
  /// Keel has a put, a get or an atomic that does the same.
  bool has_direct_form = false;
  /// It must go as a request all the same: it follows a send, or its key has proved stale.
  bool needs_request = false;

  /// The data or the operands of a small access, which follow the extents in the header.
  [[nodiscard]] ConstBytes small_data() const noexcept {
    return header.subspan(sizeof(RmaRequest) + extents.size_bytes());
  }
};

/// A transmission that waits, or that may have to be repeated. `outgoing` points into the other
/// members, and to the payload.
struct Deferred : NonMovable {
  Deferred(Operation& own_operation, const Outgoing& original)
      : operation(&own_operation),
        data(original.data.pieces().begin(), original.data.pieces().end()),
        header(original.header.begin(), original.header.end()),
        outgoing(original) {
    outgoing.data = data.size() == 1 ? ConstBuffers(data[0]) : ConstBuffers(data);
    outgoing.header = header;
    if (original.request == nullptr) return;
    request = *original.request;
    outgoing.request = &request;
    std::ranges::copy(original.extents, extents.begin());
    outgoing.extents = std::span(extents).first(original.extents.size());
  }

  Operation* operation;
  std::vector<ConstBytes> data;
  RmaRequest request;
  std::array<Extent, max_extents> extents{};
  std::vector<std::byte> header;
  Outgoing outgoing;
};

}  // namespace keel::ofi
