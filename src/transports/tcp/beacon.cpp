// Opens the beacon, and gives the kernel the classic BPF program that steers beacon SYNs to it.
#include "transports/tcp/beacon.hpp"

#include <linux/filter.h>
#include <netinet/in.h>
#include <netinet/tcp.h>

#include <array>
#include <cstdint>

#include "transports/tcp/sockets.hpp"

namespace keel::detail::tcp {
namespace {

// The program returns an index among the port's sockets, in the order in which they began to
// listen. Linux puts the segment size first among a SYN's options.
bool steer_beacon_syns(const Descriptor& beacon) {
  constexpr auto ip_header = static_cast<std::uint32_t>(SKF_NET_OFF);
  constexpr std::uint32_t ipv6_header_bytes = 40;
  constexpr std::uint32_t tcp_header_bytes = 20;
  constexpr std::uint32_t beacon_option =
      TCPOPT_MAXSEG << 24 | TCPOLEN_MAXSEG << 16 | beacon_segment_bytes;
  auto code = std::to_array<sock_filter>({
      BPF_STMT(BPF_LD | BPF_B | BPF_ABS, ip_header),
      BPF_STMT(BPF_ALU | BPF_RSH, 4),  // A = the IP version
      BPF_STMT(BPF_LDX, ipv6_header_bytes),
      BPF_JUMP(BPF_JMP | BPF_JEQ, 6, 1, 0),
      BPF_STMT(BPF_LDX | BPF_B | BPF_MSH, ip_header),            // X = the IP header's size
      BPF_STMT(BPF_LD | BPF_IND, ip_header + tcp_header_bytes),  // A = the first option
      BPF_JUMP(BPF_JMP | BPF_JEQ, beacon_option, 0, 1),
      BPF_STMT(BPF_RET, 1),
      BPF_STMT(BPF_RET, 0),
  });
  const sock_fprog program{code.size(), code.data()};
  return setsockopt(beacon.get(), SOL_SOCKET, SO_ATTACH_REUSEPORT_CBPF, &program, sizeof program) ==
         0;
}

}  // namespace

Descriptor open_beacon(const Descriptor& listener) {
  constexpr int silence_allowed_s = 3600;
  const Address address = local_address(listener);
  Descriptor beacon = open_port_socket(address.family);
  if (!beacon) return beacon;
  // Only now does the listener share its port, so that no other worker could bind it as well.
  const bool works = set_option(listener, SOL_SOCKET, SO_REUSEPORT, 1) &&
                     set_option(beacon, SOL_SOCKET, SO_REUSEPORT, 1) &&
                     set_option(beacon, IPPROTO_TCP, TCP_DEFER_ACCEPT, silence_allowed_s) &&
                     bind_and_listen(beacon, address) && steer_beacon_syns(beacon);
  if (!works) beacon.reset();
  return beacon;
}

}  // namespace keel::detail::tcp
