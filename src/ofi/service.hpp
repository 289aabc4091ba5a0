// A node and service: where an endpoint listens, and where others ask it for its worker's address.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace keel::ofi {

struct Service {
  /// For `Worker::listen` and `Worker::connect`. A host name stays one, and so is looked up again
  /// at each connect. The host is empty for every interface.
  std::string host_port;
  /// What the node has resolved to, each as "IP:port", with IPv4 first. Empty for every interface.
  std::vector<std::string> sockets;

  /// With its colon.
  [[nodiscard]] std::string port_suffix() const { return host_port.substr(host_port.rfind(':')); }
  [[nodiscard]] bool has_port() const { return port_suffix() != ":0"; }
};

/// What comes before a `host_port` in the text of a name.
inline constexpr std::string_view scheme = "fi_keel://";

/// Resolves `node` and `service`, which may block. A missing node is every interface. A missing
/// service is port 0, unless the node is a "fi_keel://" name. On failure it logs the cause.
[[nodiscard]] std::optional<Service> resolve_service(const char* node, const char* service,
                                                     bool is_numeric_host = false);
/// The same for a `Service::host_port`.
[[nodiscard]] std::optional<Service> resolve_service(std::string_view host_port);

/// The "IP" of each interface of this host, spelt as in `Service::sockets`.
[[nodiscard]] std::vector<std::string> host_addresses();
[[nodiscard]] inline std::string_view host_of(std::string_view host_port) {
  return host_port.substr(0, host_port.rfind(':'));
}

/// The `errno` with which the kernel refuses to bind a socket to `service`, or zero.
[[nodiscard]] int bind_error(const Service& service);

}  // namespace keel::ofi
