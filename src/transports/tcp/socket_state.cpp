// Reads TCP_INFO. The C library's `tcp_info` lacks the later fields, and clashes with the kernel's,
// so this file must not see <netinet/tcp.h>.
#include "transports/tcp/socket_state.hpp"

#include <linux/sockios.h>
#include <linux/tcp.h>
#include <netinet/in.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include <algorithm>
#include <chrono>
#include <cstddef>

namespace keel::detail::tcp {
namespace {

struct LaterFields {
  std::optional<std::uint32_t> send_window_bytes;
  std::uint32_t out_of_order_in = 0;
};

// Linux 5.4 has added these. It is a template so that it compiles with older headers.
template <class Info>
LaterFields read_later_fields(const Info& info, [[maybe_unused]] socklen_t size_bytes) {
  if constexpr (requires { info.tcpi_snd_wnd + info.tcpi_rcv_ooopack; }) {
    if (size_bytes > offsetof(Info, tcpi_snd_wnd))
      return {info.tcpi_snd_wnd, info.tcpi_rcv_ooopack};
  }
  return {};
}

}  // namespace

std::optional<SocketState> read_socket_state(int socket) noexcept {
  using std::chrono::microseconds;
  using std::chrono::milliseconds;
  tcp_info info{};
  socklen_t size_bytes = sizeof info;
  if (getsockopt(socket, IPPROTO_TCP, TCP_INFO, &info, &size_bytes) != 0 ||
      size_bytes <= offsetof(tcp_info, tcpi_data_segs_in)) {
    return std::nullopt;
  }
  const bool has_in_flight = info.tcpi_unacked != 0;
  // A window of less than a segment counts as closed: a receiver that is short of memory may offer
  // one, and drop what comes. Before Linux 5.4, the only sign is unsent bytes with none in flight.
  const auto [window_bytes, out_of_order_in] = read_later_fields(info, size_bytes);
  return SocketState{
      .has_undelivered = has_in_flight || info.tcpi_notsent_bytes != 0,
      .has_in_flight = has_in_flight,
      .is_window_closed = window_bytes ? *window_bytes < info.tcpi_snd_mss : !has_in_flight,
      .timeouts = info.tcpi_retransmits,
      .probes = info.tcpi_probes,
      .retransmissions = info.tcpi_total_retrans,
      .bytes_acked = static_cast<std::uint32_t>(info.tcpi_bytes_acked),
      .bytes_received = static_cast<std::uint32_t>(info.tcpi_bytes_received),
      .segments_in = info.tcpi_segs_in,
      .data_segments_in = info.tcpi_data_segs_in,
      .out_of_order_in = out_of_order_in,
      .since_heard = milliseconds(std::min(info.tcpi_last_ack_recv, info.tcpi_last_data_recv)),
      .since_data = milliseconds(std::min(info.tcpi_last_data_sent, info.tcpi_last_data_recv)),
      .round_trip = microseconds(info.tcpi_rtt),
      // The kernel gives all ones until it has a sample.
      .least_round_trip = microseconds(std::min(info.tcpi_min_rtt, info.tcpi_rtt)),
      .inbound_round_trip = microseconds(info.tcpi_rcv_rtt)};
}

std::size_t read_unacknowledged_bytes(int socket) noexcept {
  int size_bytes = 0;
  return ioctl(socket, SIOCOUTQ, &size_bytes) == 0 ? static_cast<std::size_t>(size_bytes) : 0;
}

}  // namespace keel::detail::tcp
