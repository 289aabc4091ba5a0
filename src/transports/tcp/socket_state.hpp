// What the kernel knows about a connection's progress.
#pragma once

#include <cstdint>
#include <optional>

#include "keel/operations.hpp"

namespace keel::detail::tcp {

/// A digest of TCP_INFO. The counters run from the connection's start, and wrap.
struct SocketState {
  bool has_undelivered = false;  // bytes that are unsent or unacknowledged
  bool has_in_flight = false;    // bytes that are sent and unacknowledged
  bool is_window_closed = false;
  std::uint8_t timeouts = 0;  // retransmission timeouts since the last progress
  std::uint8_t probes = 0;    // window probes or keepalives since the last acknowledgement
  std::uint32_t retransmissions = 0;
  std::uint32_t bytes_acked = 0;
  std::uint32_t bytes_received = 0;
  std::uint32_t segments_in = 0;  // also the peer's keepalives, which `since_ack` ignores
  std::uint32_t data_segments_in = 0;
  Duration since_ack{};
  Duration since_data{};  // in either direction
  Duration round_trip{};
  Duration inbound_round_trip{};  // as measured on the data that arrives
};

/// Nothing if the kernel does not tell, which Linux has since 4.6.
[[nodiscard]] std::optional<SocketState> read_socket_state(int socket) noexcept;

}  // namespace keel::detail::tcp
