// The sender's side of tagged and active messages.
#pragma once

#include <array>
#include <cstddef>

#include "core/api/worker_impl.hpp"
#include "core/endpoint/channel.hpp"

namespace keel::detail {

[[nodiscard]] inline MessageHead make_head(PacketType type, Tag tag, std::size_t header_bytes,
                                           const SendOptions& options) noexcept {
  return {type,
          options.immediate ? MessageHead::has_immediate : std::uint8_t{0},
          static_cast<std::uint16_t>(header_bytes),
          0,
          tag,
          options.immediate.value_or(0)};
}

/// What an eager message takes from its sender's budget. An active one never waits at the receiver.
[[nodiscard]] inline std::uint64_t eager_cost(PacketType type, std::size_t size_bytes) noexcept {
  return type == PacketType::eager_tag ? size_bytes + eager_overhead_bytes : 0;
}

/// Whether flow control lets an eager message go now. `cost` is its `eager_cost`.
[[nodiscard]] inline bool has_credit(const EndpointImpl& endpoint, PacketType type,
                                     std::uint64_t cost) noexcept {
  return type == PacketType::eager_tag ? cost <= endpoint.budget_bytes : endpoint.active_room != 0;
}

/// The lane has taken an eager message.
inline void spend_credit(EndpointImpl& endpoint, PacketType type, std::uint64_t cost) noexcept {
  endpoint.has_sent_eager = true;
  if (type == PacketType::eager_tag) {
    endpoint.budget_bytes -= cost;
  } else {
    --endpoint.active_room;
  }
}

/// Whether an eager message can go to the lane now without overtaking another, and with no
/// stream to be told of it.
[[nodiscard]] inline bool may_send_inline(const EndpointImpl& endpoint, std::size_t size_bytes,
                                          const SendOptions& options) noexcept {
  return endpoint.state == Link::State::open && !endpoint.blocked && endpoint.sends.empty() &&
         endpoint.streams.empty() && size_bytes <= endpoint.eager_limit_bytes &&
         !options.synchronous;
}

/// The short way for a short message. If false, nothing has happened.
[[nodiscard]] inline bool try_send_short(EndpointImpl* endpoint, PacketType type, Tag tag,
                                         const ConstBuffers& data, const SendOptions& options) {
  if (endpoint == nullptr || !is_one_piece(data, short_bytes)) return false;
  const ConstBytes payload = data.pieces().front();
  const std::uint64_t cost = eager_cost(type, payload.size());
  if (!may_send_inline(*endpoint, payload.size(), options) || !has_credit(*endpoint, type, cost))
    return false;
  // The first word of a `MessageHead`. Built as a struct, it would be stored in parts and loaded
  // whole, which stalls the processor.
  static_assert(offsetof(MessageHead, type) == 0 && offsetof(MessageHead, flags) == 1);
  const std::uint64_t first =
      static_cast<std::uint64_t>(type) |
      (options.immediate ? std::uint64_t{MessageHead::has_immediate} << 8 : 0);
  if (!endpoint->lane->try_send_short(first, tag, options.immediate.value_or(0), payload)) {
    endpoint->blocked = true;
    return false;
  }
  spend_credit(*endpoint, type, cost);
  return true;
}

/// The way of every send that did not go inline. `head` has the eager type.
Request queue_send(EndpointImpl& endpoint, const MessageHead& head, const ConstBuffers& header,
                   const ConstBuffers& data, std::size_t size_bytes, const SendOptions& options);

inline Request post_tagged(EndpointImpl& endpoint, Tag tag, const ConstBuffers& data,
                           const SendOptions& options) {
  const auto size_bytes = checked_size(data);
  if (!size_bytes) return Request(Status::invalid_argument);
  const MessageHead head = make_head(PacketType::eager_tag, tag, 0, options);
  const std::uint64_t cost = eager_cost(PacketType::eager_tag, *size_bytes);
  if (!data.is_list() && may_send_inline(endpoint, *size_bytes, options) &&
      has_credit(endpoint, PacketType::eager_tag, cost) &&
      try_send(endpoint, bytes_of(head), data.pieces(), sizeof head + *size_bytes)) [[likely]] {
    spend_credit(endpoint, PacketType::eager_tag, cost);
    return Request(Status::ok);
  }
  return queue_send(endpoint, head, {}, data, *size_bytes, options);
}

inline Request post_active(EndpointImpl& endpoint, HandlerId id, const ConstBuffers& header,
                           const ConstBuffers& data, const SendOptions& options) {
  const auto header_bytes = checked_size(header);
  const auto size_bytes = checked_size(data);
  if (!size_bytes || !header_bytes || *header_bytes > max_active_header_bytes) {
    return Request(Status::invalid_argument);
  }
  const MessageHead head = make_head(PacketType::eager_active, id, *header_bytes, options);
  if (!data.is_list() && !header.is_list() && may_send_inline(endpoint, *size_bytes, options) &&
      has_credit(endpoint, PacketType::eager_active, 0)) [[likely]] {
    const std::array<ConstBytes, 2> both{header.pieces().front(), data.pieces().front()};
    if (try_send(endpoint, bytes_of(head), *header_bytes == 0 ? data.pieces() : Pieces(both),
                 sizeof head + *header_bytes + *size_bytes)) {
      spend_credit(endpoint, PacketType::eager_active, 0);
      return Request(Status::ok);
    }
  }
  return queue_send(endpoint, head, header, data, *size_bytes, options);
}

/// Whether the first queued send is an eager active message that waits for the peer's credit.
[[nodiscard]] bool awaits_active_credit(const EndpointImpl& endpoint) noexcept;
/// Offers the first send of its queue to the lane. If taken, it has left the queue.
[[nodiscard]] bool try_send_queued(RequestImpl& send);
/// The lane has taken the last byte that the receiver asked for.
void on_send_pushed(RequestImpl& send);

void on_rtr(EndpointImpl& endpoint, const Control& rtr);
void on_fin(EndpointImpl& endpoint, const Control& fin);

/// A cancel, or a deadline of either kind.
void interrupt_send(RequestImpl& send, bool hard);
/// Its endpoint has ended.
void lose_send(RequestImpl& send);

}  // namespace keel::detail
