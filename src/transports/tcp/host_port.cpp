// Splits `host:port`, and says what is wrong with text that is not of that form.
#include "transports/tcp/host_port.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "util/units.hpp"

namespace keel::detail::tcp {
namespace {

constexpr std::size_t max_host_length = 255;

bool is_visible(char letter) { return letter > ' ' && letter <= '~'; }

}  // namespace

Result<HostPort> parse_host_port(std::string_view text) {
  text = trimmed(text);
  const auto malformed = [&](std::string_view why) {
    return make_error(Status::invalid_argument, "'{}' is not a host:port: {}", text, why);
  };
  if (!std::ranges::all_of(text, is_visible)) {
    return malformed("it has white space or a character that is not ASCII inside it");
  }
  const std::size_t colon = text.rfind(':');
  if (colon == std::string_view::npos || text.ends_with(']')) {
    return malformed("it has no port; write it as in node7:4000");
  }
  std::string_view host = text.substr(0, colon);
  const bool bracketed = host.starts_with('[') && host.ends_with(']');
  if (bracketed) host = host.substr(1, host.size() - 2);
  if (host.find_first_of("/@") != std::string_view::npos) {
    return malformed("it looks like a URL; give only the host and the port");
  }
  if (!bracketed && host.find_first_of(":[]") != std::string_view::npos) {
    return malformed("an IPv6 address goes in brackets, as in [::1]:4000");
  }
  const auto port = parse_number<std::uint16_t>(text.substr(colon + 1));
  if (!port) return malformed("the port must be a number from 0 to 65535");
  if (!bracketed && (host.empty() || host == "*")) return HostPort{"", *port, std::nullopt};
  if (host.size() > max_host_length) return malformed("the host is too long");

  HostPort parsed{std::string(host), *port, parse_ip(std::string(host), *port)};
  if (bracketed && (!parsed.numeric || host.find(':') == std::string_view::npos)) {
    return malformed("the brackets must hold an IPv6 address, and a %scope must name an interface");
  }
  if (!parsed.numeric && host.find_first_not_of("0123456789.") == std::string_view::npos) {
    return malformed("an IPv4 address is four numbers from 0 to 255");
  }
  return parsed;
}

}  // namespace keel::detail::tcp
