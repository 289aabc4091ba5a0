// Packs and checks locators, and ranks their addresses.
#include "transports/tcp/locator.hpp"

#include <algorithm>

#include "base/error.hpp"

namespace keel::detail::tcp {
namespace {

// Each address follows as one byte for its family, and then its 4 or 16 bytes.
struct LocatorHeader {
  Token host;
  std::uint16_t port;
  std::uint16_t address_count;
};
static_assert(sizeof(LocatorHeader) == 20);

std::optional<Address> read_address(Reader& reader, std::uint16_t port) {
  std::uint8_t family = 0;
  if (!reader.read(family)) return std::nullopt;
  Address address{.family = Family{family}, .port = port};
  if (address.family != Family::v4 && address.family != Family::v6) return std::nullopt;
  ConstBytes ip;
  if (!reader.read(ip, address.ip_bytes())) return std::nullopt;
  std::memcpy(address.ip.data(), ip.data(), ip.size());
  if (!address.is_offerable()) return std::nullopt;
  return address;
}

bool is_on_subnet(const Address& address, const Interface& interface) {
  if (address.family != interface.address.family) return false;
  for (std::size_t index = 0; index < address.ip_bytes(); ++index) {
    const int difference = address.ip[index] ^ interface.address.ip[index];
    if ((difference & interface.mask.ip[index]) != 0) return false;
  }
  return true;
}

// The addresses of a peer, by where they lead from here.
struct Sorted {
  std::vector<Address> loopback;
  std::vector<Address> own;
  std::vector<Address> foreign;  // those on a directly connected subnet first
};

Sorted sort_addresses(const Locator& peer, const Host& here) {
  Sorted sorted;
  for (const Address& address : peer.addresses) {
    const auto has_it = [&](const Interface& each) { return each.address.same_ip(address); };
    if (address.is_loopback()) {
      sorted.loopback.push_back(address);
    } else if (std::ranges::any_of(here.interfaces, has_it)) {
      sorted.own.push_back(address);
    } else {
      sorted.foreign.push_back(address);
    }
  }
  std::stable_partition(sorted.foreign.begin(), sorted.foreign.end(), [&](const Address& address) {
    return std::ranges::any_of(here.interfaces,
                               [&](const Interface& each) { return is_on_subnet(address, each); });
  });
  return sorted;
}

std::vector<Address> joined(std::vector<Address> first, const std::vector<Address>& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

}  // namespace

Bytes pack_locator(const Locator& locator) {
  const std::size_t count = std::min(locator.addresses.size(), max_locator_addresses);
  const LocatorHeader header{locator.host, locator.addresses.front().port,
                             static_cast<std::uint16_t>(count)};
  Bytes bytes(bytes_of(header).begin(), bytes_of(header).end());
  for (const Address& address : std::span(locator.addresses).first(count)) {
    bytes.push_back(static_cast<std::byte>(address.family));
    append(bytes, bytes_of(address.ip).first(address.ip_bytes()));
  }
  return bytes;
}

Result<Locator> parse_locator(ConstBytes bytes) {
  const Error damaged{Status::invalid_argument, "the TCP part of the worker's address is damaged"};
  Reader reader(bytes);
  LocatorHeader header{};
  if (!reader.read(header) || header.port == 0 || header.address_count == 0 ||
      header.address_count > max_locator_addresses) {
    return damaged;
  }
  Locator locator{header.host, {}};
  while (locator.addresses.size() < header.address_count) {
    const auto address = read_address(reader, header.port);
    if (!address) return damaged;
    locator.addresses.push_back(*address);
  }
  if (!reader.rest().empty()) return damaged;
  return locator;
}

Result<std::vector<Address>> choose_addresses(const Locator& peer, const Host& here) {
  const auto [loopback, own, foreign] = sort_addresses(peer, here);
  if (peer.host == Token{} || here.identity == Token{}) {
    return joined(joined(foreign, loopback), own);
  }
  if (peer.host == here.identity) {
    // A peer on this host has no foreign address, but a clone of this virtual machine has, and it
    // shares the identity.
    return joined(loopback.empty() ? own : std::vector{loopback.front()}, foreign);
  }
  if (!foreign.empty()) return foreign;
  return make_error(Status::unreachable,
                    "the peer is on another host or in another network namespace, and offers only "
                    "addresses that lead back to this one, such as {}; check its interfaces and "
                    "its setting tcp_interfaces",
                    to_string(peer.addresses.back()));
}

}  // namespace keel::detail::tcp
