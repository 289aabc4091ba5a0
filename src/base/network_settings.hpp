// The values of the settings tcp_ports and tcp_advertise, as people type them.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace keel::detail {

/// Both ends are included. Zeros stand for any port.
struct PortRange {
  std::uint16_t first = 0;
  std::uint16_t last = 0;
};

struct OuterAddress {
  std::string host;        // an IP address without brackets, or a name
  std::uint16_t port = 0;  // zero for the worker's own
};

/// "7000", "7000-7009", "7000:7009", "7000..7009" or "any".
[[nodiscard]] std::optional<PortRange> parse_port_range(std::string_view typed);
[[nodiscard]] std::string format_port_range(PortRange ports);

/// A list of "192.0.2.7", "node7:4000", "2001:db8::7" and "[2001:db8::7]:4000", or "none".
[[nodiscard]] std::optional<std::vector<OuterAddress>> parse_outer_addresses(
    std::string_view typed);
[[nodiscard]] std::string format_outer_addresses(const std::vector<OuterAddress>& addresses);

}  // namespace keel::detail
