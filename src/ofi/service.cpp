// Nodes and services mean what `getaddrinfo` takes them to mean.
#include "ofi/service.hpp"

#include <ifaddrs.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdint>
#include <cstdlib>
#include <memory>

#include "ofi/descriptor.hpp"
#include "ofi/provider.hpp"

namespace keel::ofi {
namespace {

std::string host_text(const sockaddr& address) {
  const bool is_v6 = address.sa_family == AF_INET6;
  std::array<char, NI_MAXHOST> text{};
  getnameinfo(&address, is_v6 ? sizeof(sockaddr_in6) : sizeof(sockaddr_in), text.data(),
              text.size(), nullptr, 0, NI_NUMERICHOST);
  return is_v6 ? '[' + std::string(text.data()) + ']' : text.data();
}

// glibc takes a number that is too large modulo 65,536.
std::optional<std::uint16_t> resolve_port(const char* service) {
  if (service == nullptr || *service == '\0') return 0;
  const auto found = AddressList("0.0.0.0", service, AI_NUMERICHOST).first;
  char* end = nullptr;
  const bool is_too_large = std::strtoul(service, &end, 10) > UINT16_MAX && *end == '\0';
  if (!found || is_too_large) return std::nullopt;
  return ntohs(reinterpret_cast<const sockaddr_in*>(found->ai_addr)->sin_port);
}

std::optional<Service> resolve_parts(const char* node, const char* service, bool is_numeric_host) {
  const std::optional<std::uint16_t> port = resolve_port(service);
  if (!port) {
    warn("the service '" + std::string(service) + "' is no port from 0 to 65535, or name of one");
    return std::nullopt;
  }
  const std::string suffix = ':' + std::to_string(*port);
  if (node == nullptr || *node == '\0') return Service{suffix};
  auto found = AddressList(node, nullptr, AI_NUMERICHOST).first;
  const bool is_name = !found;
  if (is_name && !is_numeric_host) found = AddressList(node, nullptr, 0).first;
  if (!found) {
    warn("the node '" + std::string(node) +
         (is_numeric_host ? "' is no IP address" : "' is no IP address, and no known host name"));
    return std::nullopt;
  }
  Service resolved;
  for (const addrinfo* each = found.get(); each != nullptr; each = each->ai_next) {
    resolved.sockets.push_back(host_text(*each->ai_addr) + suffix);
  }
  std::stable_partition(resolved.sockets.begin(), resolved.sockets.end(),
                        [](const auto& each) { return each[0] != '['; });
  resolved.host_port = is_name ? node + suffix : resolved.sockets.front();
  const std::string_view host = host_of(resolved.host_port);
  if (host == "0.0.0.0" || host == "[::]") resolved.sockets.clear();
  return resolved;
}

}  // namespace

std::optional<Service> resolve_service(const char* node, const char* service,
                                       bool is_numeric_host) {
  const std::string_view text = node == nullptr || service != nullptr ? "" : node;
  if (text.starts_with(scheme)) return resolve_service(text.substr(scheme.size()));
  return resolve_parts(node, service, is_numeric_host);
}

std::optional<Service> resolve_service(std::string_view host_port) {
  const auto [host, port] = split_host_port(host_port);
  return resolve_parts(host.c_str(), port.c_str(), false);
}

std::vector<std::string> host_addresses() {
  ifaddrs* first = nullptr;
  if (getifaddrs(&first) != 0) return {};
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner(first, freeifaddrs);
  std::vector<std::string> all;
  for (const ifaddrs* each = first; each != nullptr; each = each->ifa_next) {
    const int family = each->ifa_addr == nullptr ? AF_UNSPEC : each->ifa_addr->sa_family;
    if (family == AF_INET || family == AF_INET6) all.push_back(host_text(*each->ifa_addr));
  }
  return all;
}

int bind_error(const Service& service) {
  const auto [host, port] = split_host_port(service.host_port);
  const auto found =
      AddressList(host.empty() ? nullptr : host.c_str(), port.c_str(), AI_PASSIVE).first;
  for (const addrinfo* each = found.get(); each != nullptr; each = each->ai_next) {
    const int number = socket(each->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (number < 0) continue;
    const Descriptor probe(number);
    const int yes = 1;
    setsockopt(probe.get(), SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes);
    if (bind(probe.get(), each->ai_addr, each->ai_addrlen) != 0) return errno;
  }
  return 0;
}

}  // namespace keel::ofi
