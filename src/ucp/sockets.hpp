// Connections through a listener: their addresses, and what a client tells its server.
#pragma once

#include <optional>
#include <string>

#include "ucp/worker.hpp"

namespace keel::ucp {

/// Nothing unless it is a whole IPv4 or IPv6 address.
[[nodiscard]] std::optional<sockaddr_storage> read_address(const SocketAddress& given) noexcept;
[[nodiscard]] std::string host_port_of(const sockaddr_storage& address);
/// For what Keel gives as `Applicant::remote`. Its family is unspecified if that is no address.
[[nodiscard]] sockaddr_storage address_of(std::string_view host_port);

/// A client's greeting. The server's reply is the client's address, as the server sees it.
struct Greeting {
  static constexpr std::array<char, 8> ucp_magic{'K', 'E', 'E', 'L', 'U', 'C', 'P', '1'};

  std::array<char, 8> magic = ucp_magic;
  std::uint64_t client_id = 0;
  std::uint64_t handles_errors = 0;  // as in UCX, the server's endpoint takes on its client's mode
  sockaddr_storage dialled{};
};

/// Makes the endpoint for a connection request, and ends that.
Code accept(UcpWorker& worker, const EndpointParams& params, Handle& result);

}  // namespace keel::ucp
