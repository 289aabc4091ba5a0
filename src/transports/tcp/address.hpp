// An IP address with a port, in a form that needs none of Asio's headers.
#pragma once

#include <fmt/core.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "keel/status.hpp"

namespace keel::detail::tcp {

enum class Family : std::uint16_t { v4 = 4, v6 = 6 };

struct Address {
  Family family = Family::v4;
  std::uint16_t port = 0;
  std::uint32_t scope = 0;
  std::array<std::uint8_t, 16> ip{};  // in network order; IPv4 leaves all but four bytes zero

  bool operator==(const Address&) const = default;

  [[nodiscard]] std::size_t ip_bytes() const noexcept { return family == Family::v4 ? 4 : 16; }
  [[nodiscard]] bool same_ip(const Address& other) const noexcept {
    return family == other.family && ip == other.ip;
  }
  [[nodiscard]] bool is_unspecified() const noexcept { return ip == decltype(ip){}; }
  [[nodiscard]] bool is_loopback() const;
  /// Whether it names one host, and needs no scope to do so.
  [[nodiscard]] bool is_offerable() const;
};

/// The interface by which a connection must leave, and its address there. Without a name, the
/// routing table chooses both.
struct Source {
  Address address{};
  std::array<char, 16> interface {};
};

/// An address as system calls take and give it.
struct NativeAddress {
  sockaddr_storage storage{};
  socklen_t size_bytes = sizeof storage;

  [[nodiscard]] sockaddr* get() noexcept { return reinterpret_cast<sockaddr*>(&storage); }
};

[[nodiscard]] NativeAddress to_native(const Address& address);
/// Nothing unless it is IPv4 or IPv6. An IPv4 address that is mapped into IPv6 becomes plain IPv4.
[[nodiscard]] std::optional<Address> from_native(const sockaddr* native);

/// "10.0.0.7:4000" or "[fd00::7]:4000".
[[nodiscard]] std::string to_string(const Address& address);
/// Reads a numeric address, with no brackets.
[[nodiscard]] std::optional<Address> parse_ip(const std::string& text, std::uint16_t port);
/// Asks the system's resolver, which may block. The list is not empty, and has no duplicates.
Result<std::vector<Address>> resolve_name(const std::string& name, std::uint16_t port);

}  // namespace keel::detail::tcp

/// With this, `make_error` covers the memory that an address's text takes.
template <>
struct fmt::formatter<keel::detail::tcp::Address> : fmt::formatter<fmt::string_view> {
  auto format(const keel::detail::tcp::Address& address, fmt::format_context& context) const {
    // `fmt::format_to` does not link between Clang 14 and a libfmt 9 that GCC has built.
    const std::string text = keel::detail::tcp::to_string(address);
    return std::copy(text.begin(), text.end(), context.out());
  }
};
