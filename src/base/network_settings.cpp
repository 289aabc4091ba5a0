// Checks the form of ports and hosts. The TCP transport resolves the names.
#include "base/network_settings.hpp"

#include <arpa/inet.h>
#include <fmt/core.h>

#include "util/units.hpp"

namespace keel::detail {
namespace {

std::optional<std::uint16_t> parse_port_number(std::string_view typed) {
  const auto port = parse_number<std::uint16_t>(unwrapped(typed));
  return port == 0 ? std::nullopt : port;
}

bool is_ip_address(int family, const std::string& text) {
  in6_addr address{};
  return inet_pton(family, text.c_str(), &address) == 1 && !IN6_IS_ADDR_UNSPECIFIED(&address);
}

// The resolver would take "10.1" or "010.0.0.1" for some other address.
bool is_host_name(const std::string& text) {
  return text.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789.-_") == std::string::npos &&
         text.find_first_not_of("0123456789.-") != std::string::npos;
}

std::optional<OuterAddress> parse_outer_address(const std::string& text) {
  if (is_ip_address(AF_INET6, text)) return OuterAddress{text};
  OuterAddress address{text};
  if (const std::size_t colon = text.rfind(':');
      colon != std::string::npos && !text.ends_with(']')) {
    const auto port = parse_port_number(text.substr(colon + 1));
    if (!port) return std::nullopt;
    address = {text.substr(0, colon), *port};
  }
  std::string& host = address.host;
  const bool is_bracketed = host.starts_with('[') && host.ends_with(']');
  if (is_bracketed) host = host.substr(1, host.size() - 2);
  const bool is_valid = is_bracketed ? is_ip_address(AF_INET6, host)
                                     : is_ip_address(AF_INET, host) || is_host_name(host);
  return is_valid ? std::optional(address) : std::nullopt;
}

}  // namespace

std::optional<PortRange> parse_port_range(std::string_view typed) {
  const std::string text = normalised(typed);
  if (text == "any" || text == "auto" || text == "0") return PortRange();
  if (const auto port = parse_port_number(text)) return PortRange{*port, *port};
  for (const std::string_view dash : {"-", "\u2013", ":", ".."}) {
    const std::size_t place = text.find(dash);
    if (place == std::string::npos) continue;
    const auto first = parse_port_number(text.substr(0, place));
    const auto last = parse_port_number(text.substr(place + dash.size()));
    if (first && last && *first <= *last) return PortRange{*first, *last};
  }
  return std::nullopt;
}

std::string format_port_range(PortRange ports) {
  if (ports.first == 0) return "any";
  if (ports.first == ports.last) return std::to_string(ports.first);
  return fmt::format("{}-{}", ports.first, ports.last);
}

std::optional<std::vector<OuterAddress>> parse_outer_addresses(std::string_view typed) {
  std::string text = normalised(typed);
  std::erase_if(text, [](char letter) { return letter == '"' || letter == '\''; });
  std::vector<OuterAddress> addresses;
  if (text == "none" || text == "off") return addresses;
  for (const std::string& word : split_list(text)) {
    const auto address = parse_outer_address(word);
    if (!address) return std::nullopt;
    addresses.push_back(*address);
  }
  return addresses;
}

std::string format_outer_addresses(const std::vector<OuterAddress>& addresses) {
  std::string list;
  for (const auto& [host, port] : addresses) {
    if (!list.empty()) list += ',';
    list += port != 0 && host.find(':') != std::string::npos ? '[' + host + ']' : host;
    if (port != 0) list += ':' + std::to_string(port);
  }
  return list.empty() ? "none" : list;
}

}  // namespace keel::detail
