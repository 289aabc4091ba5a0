// Feeds an endpoint's lane from its queues, which take turns when the lane is full.
#pragma once

#include "core/endpoint/endpoint.hpp"

namespace keel::detail {

/// The most that is offered to a lane in one call, and about the most in one turn.
inline constexpr std::size_t stream_bytes_per_turn = std::size_t{1} << 20;

/// Large steps are faster, but a message waits for the one before it. So each message that goes out
/// amid streams makes their next steps small.
inline constexpr std::size_t stream_bytes_per_shared_turn = std::size_t{128} << 10;
inline constexpr std::uint8_t shared_turns = 64;

/// Sends a packet that needs no budget, without waiting behind the messages.
void send_control(EndpointImpl& endpoint, const Control& packet) noexcept;

inline void send_fin(EndpointImpl& endpoint, std::uint64_t send_id, Outcome outcome) {
  send_control(endpoint, {.type = PacketType::fin, .outcome = outcome, .send_id = send_id});
}

/// Offers a frame to the lane, and notes a refusal.
[[nodiscard]] inline bool try_send(EndpointImpl& endpoint, ConstBytes head, Pieces payload,
                                   std::size_t frame_bytes) {
  if (endpoint.lane->try_send(head, payload, frame_bytes)) [[likely]] {
    ++endpoint.accepted_sends;
    return true;
  }
  endpoint.blocked = true;
  return false;
}

[[nodiscard]] inline bool try_send(EndpointImpl& endpoint, ConstBytes packet) {
  return try_send(endpoint, packet, {}, packet.size());
}

/// One turn of a scheduled connection: a bounded amount of sending and reading.
void run_output(EndpointImpl& endpoint);

}  // namespace keel::detail
