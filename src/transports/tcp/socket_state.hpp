// What the kernel knows about a connection's progress.
#pragma once

#include <cstddef>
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
  std::uint32_t segments_in = 0;  // also the peer's keepalives, which `since_heard` ignores
  std::uint32_t data_segments_in = 0;
  std::uint32_t out_of_order_in = 0;  // segments of new data behind a gap; zero before Linux 5.4
  Duration since_heard{};             // an acknowledgement, or data
  Duration since_data{};              // in either direction
  Duration round_trip{};
  Duration least_round_trip{};
  Duration inbound_round_trip{};  // as measured on the data that arrives
};

/// Empty before Linux 4.6, whose TCP_INFO lacks these fields.
[[nodiscard]] std::optional<SocketState> read_socket_state(int socket) noexcept;

/// The bytes in the send queue, sent or not.
[[nodiscard]] std::size_t read_unacknowledged_bytes(int socket) noexcept;

}  // namespace keel::detail::tcp
