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

// Then one byte that says whether 127.0.0.1 is offered, and the other addresses up to the end.
struct ShortLocatorHeader {
  std::array<std::byte, 4> host;
  std::uint16_t port;
};
static_assert(sizeof(ShortLocatorHeader) == 6);

constexpr Address usual_loopback{.ip = {127, 0, 0, 1}};

Error damaged_locator() {
  return {Status::invalid_argument, "the TCP part of the worker's address is damaged"};
}

void append_address(Bytes& to, const Address& address) {
  to.push_back(static_cast<std::byte>(address.family));
  append(to, bytes_of(address.ip).first(address.ip_bytes()));
}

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
    append_address(bytes, address);
  }
  return bytes;
}

Result<Locator> parse_locator(ConstBytes bytes) {
  Reader reader(bytes);
  LocatorHeader header{};
  if (!reader.read(header) || header.port == 0 || header.address_count == 0 ||
      header.address_count > max_locator_addresses) {
    return damaged_locator();
  }
  Locator locator{header.host, {}};
  while (locator.addresses.size() < header.address_count) {
    const auto address = read_address(reader, header.port);
    if (!address) return damaged_locator();
    locator.addresses.push_back(*address);
  }
  if (!reader.rest().empty()) return damaged_locator();
  return locator;
}

Bytes pack_short_locator(const Locator& locator, std::size_t room_bytes) {
  ShortLocatorHeader header{{}, locator.addresses.front().port};
  std::copy_n(locator.host.begin(), header.host.size(), header.host.begin());
  std::vector<Address> others = locator.addresses;
  const bool has_loopback =
      std::erase_if(others, [](const Address& each) { return each.same_ip(usual_loopback); }) > 0;
  std::ranges::stable_sort(
      others, {}, [](const Address& each) { return std::pair(each.is_loopback(), each.family); });
  Bytes bytes(bytes_of(header).begin(), bytes_of(header).end());
  bytes.push_back(static_cast<std::byte>(has_loopback));
  bool has_any = has_loopback && bytes.size() <= room_bytes;
  for (const Address& address : others) {
    if (bytes.size() + 1 + address.ip_bytes() > room_bytes) continue;
    append_address(bytes, address);
    has_any = true;
  }
  return has_any ? bytes : Bytes();
}

Result<Locator> parse_short_locator(ConstBytes bytes, const Host& here) {
  Reader reader(bytes);
  ShortLocatorHeader header{};
  std::uint8_t has_loopback = 0;
  if (!reader.read(header) || !reader.read(has_loopback)) return damaged_locator();
  Locator locator;
  std::ranges::copy(header.host, locator.host.begin());
  if (std::equal(header.host.begin(), header.host.end(), here.identity.begin())) {
    locator.host = here.identity;
  }
  if (has_loopback != 0) locator.addresses.emplace_back(usual_loopback).port = header.port;
  while (!reader.rest().empty()) {
    const auto address = read_address(reader, header.port);
    if (!address) return damaged_locator();
    locator.addresses.push_back(*address);
  }
  if (header.port == 0 || locator.addresses.empty()) return damaged_locator();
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
