// Parses, formats and resolves addresses. It is the only file that includes Asio.
#include "transports/tcp/address.hpp"

#include <algorithm>
#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <cstring>

#include "base/descriptor.hpp"
#include "base/error.hpp"

namespace keel::detail::tcp {
namespace {

namespace ip = boost::asio::ip;

ip::address to_asio(const Address& address) {
  const auto& bytes = address.ip;
  if (address.family == Family::v6) return ip::address_v6(bytes, address.scope);
  return ip::address_v4({bytes[0], bytes[1], bytes[2], bytes[3]});
}

Address from_asio(ip::address host, std::uint16_t port) {
  if (host.is_v6() && host.to_v6().is_v4_mapped()) {
    host = ip::make_address_v4(ip::v4_mapped, host.to_v6());
  }
  if (host.is_v6()) {
    const ip::address_v6 v6 = host.to_v6();
    return {Family::v6, port, static_cast<std::uint32_t>(v6.scope_id()), v6.to_bytes()};
  }
  const auto bytes = host.to_v4().to_bytes();
  return {Family::v4, port, 0, {bytes[0], bytes[1], bytes[2], bytes[3]}};
}

}  // namespace

bool Address::is_loopback() const { return to_asio(*this).is_loopback(); }

bool Address::is_offerable() const {
  const ip::address host = to_asio(*this);
  if (host.is_unspecified() || host.is_multicast()) return false;
  return host.is_v4() || !(host.to_v6().is_link_local() || host.to_v6().is_v4_mapped());
}

NativeAddress to_native(const Address& address) {
  const ip::tcp::endpoint endpoint(to_asio(address), address.port);
  NativeAddress native;
  native.size_bytes = static_cast<socklen_t>(endpoint.size());
  std::memcpy(&native.storage, endpoint.data(), endpoint.size());
  return native;
}

std::optional<Address> from_native(const sockaddr* native) {
  if (native == nullptr) return std::nullopt;
  if (native->sa_family != AF_INET && native->sa_family != AF_INET6) return std::nullopt;
  ip::tcp::endpoint endpoint;
  std::memcpy(endpoint.data(), native,
              native->sa_family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6));
  return from_asio(endpoint.address(), endpoint.port());
}

std::string to_string(const Address& address) {
  std::optional<StdioGuard> guard;
  if (address.scope != 0) guard.emplace();  // a socket is opened to name the interface
  const std::string host = to_asio(address).to_string();
  if (address.family == Family::v6) return fmt::format("[{}]:{}", host, address.port);
  return fmt::format("{}:{}", host, address.port);
}

std::optional<Address> parse_ip(const std::string& text, std::uint16_t port) {
  const bool has_scope = text.find('%') != std::string::npos;
  std::optional<StdioGuard> guard;
  if (has_scope) guard.emplace();
  boost::system::error_code code;
  const ip::address host = ip::make_address(text, code);
  if (code) return std::nullopt;
  const Address address = from_asio(host, port);
  // Asio takes a scope that names no interface for none at all.
  if (has_scope && address.scope == 0) return std::nullopt;
  return address;
}

Result<std::vector<Address>> resolve_name(const std::string& name, std::uint16_t port) {
  const StdioGuard guard;
  boost::asio::io_context context;
  ip::tcp::resolver resolver(context);
  boost::system::error_code code;
  errno = 0;
  // Asio's default flags would hide "localhost" on a host that has only loopback.
  const auto entries = resolver.resolve(name, "0", ip::tcp::resolver::numeric_service, code);
  const int system_code = errno;
  std::vector<Address> addresses;
  for (const auto& entry : entries) {
    const Address address = from_asio(entry.endpoint().address(), port);
    if (std::ranges::count(addresses, address) == 0) addresses.push_back(address);
  }
  if (!addresses.empty()) return addresses;
  const std::string what = fmt::format("cannot resolve the name '{}'", name);
  // A resolver that cannot open its files, or get memory, may say that there is no such name.
  if (system_code == EMFILE || system_code == ENFILE || system_code == ENOMEM) {
    return system_error(what, system_code);
  }
  if (code == boost::asio::error::no_memory) return out_of_memory();
  return make_error(Status::unreachable, "{}: {}", what, code ? code.message() : "no address");
}

}  // namespace keel::detail::tcp
