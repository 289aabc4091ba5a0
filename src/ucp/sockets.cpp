// Turns socket addresses into text, and back.
#include "ucp/sockets.hpp"

#include <netdb.h>
#include <netinet/in.h>

#include <cstring>

#include "util/posix.hpp"

namespace keel::ucp {
namespace {

std::size_t size_of(sa_family_t family) noexcept {
  if (family == AF_INET) return sizeof(sockaddr_in);
  return family == AF_INET6 ? sizeof(sockaddr_in6) : 0;
}

}  // namespace

std::optional<sockaddr_storage> read_address(const SocketAddress& given) noexcept {
  const std::size_t size_bytes = given.address == nullptr ? 0 : size_of(given.address->sa_family);
  if (size_bytes == 0 || given.size_bytes < size_bytes) return std::nullopt;
  sockaddr_storage address{};
  std::memcpy(&address, given.address, size_bytes);
  return address;
}

std::string host_port_of(const sockaddr_storage& address) {
  std::array<char, NI_MAXHOST> host{};
  std::array<char, NI_MAXSERV> port{};
  getnameinfo(reinterpret_cast<const sockaddr*>(&address), sizeof address, host.data(), host.size(),
              port.data(), port.size(), NI_NUMERICHOST | NI_NUMERICSERV);
  return address.ss_family == AF_INET6 ? fmt::format("[{}]:{}", host.data(), port.data())
                                       : fmt::format("{}:{}", host.data(), port.data());
}

sockaddr_storage address_of(std::string_view host_port) {
  const auto [host, port] = split_host_port(host_port);
  const AddressList found(host.c_str(), port.c_str(), AI_NUMERICHOST | AI_NUMERICSERV);
  if (!found.first) return {};
  return read_address({found.first->ai_addr, found.first->ai_addrlen}).value_or(sockaddr_storage{});
}

}  // namespace keel::ucp
