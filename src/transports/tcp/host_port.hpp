// Reads `host:port` as people type it.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "transports/tcp/address.hpp"

namespace keel::detail::tcp {

struct HostPort {
  std::string host;  // empty for every address of this host
  std::uint16_t port = 0;
  std::optional<Address> numeric;  // if `host` needs no resolver
};

Result<HostPort> parse_host_port(std::string_view text);

}  // namespace keel::detail::tcp
