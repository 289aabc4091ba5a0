// Packs and checks locators, and ranks their addresses.
#include "transports/tcp/locator.hpp"

#include <algorithm>
#include <map>

#include "base/error.hpp"

namespace keel::detail::tcp {
namespace {

// Each address follows as one byte for its family, and then its 4 or 16 bytes. Those that are
// advertised come first, with `advertised_flag` in that byte, and end with their port.
struct LocatorHeader {
  Token host;
  std::uint16_t port;
  std::uint16_t address_count;
};
static_assert(sizeof(LocatorHeader) == 20);

// Then one byte of the flags below, and the other addresses up to the end.
struct ShortLocatorHeader {
  std::array<std::byte, 4> host;
  std::uint16_t port;
};
static_assert(sizeof(ShortLocatorHeader) == 6);

constexpr std::uint8_t advertised_flag = 0x80;
constexpr std::uint8_t loopback_flag = 1;  // 127.0.0.1 is offered
// One IPv6 address and then IPv4 addresses follow with no family bytes, so that one more fits.
constexpr std::uint8_t dense_flag = 2;

constexpr Address usual_loopback{.ip = {127, 0, 0, 1}};

Error damaged_locator() {
  return {Status::invalid_argument, "the TCP part of the worker's address is damaged"};
}

void append_ip(Bytes& to, const Address& address) {
  append(to, bytes_of(address.ip).first(address.ip_bytes()));
}

void append_address(Bytes& to, const Address& address, bool is_advertised) {
  const auto family = static_cast<std::uint8_t>(address.family);
  to.push_back(static_cast<std::byte>(is_advertised ? family | advertised_flag : family));
  append_ip(to, address);
  if (is_advertised) append(to, bytes_of(address.port));
}

// This function and the next add an address to `locator`, or return false if it is invalid.
bool read_ip(Reader& reader, Address address, Locator& locator) {
  if (address.family != Family::v4 && address.family != Family::v6) return false;
  ConstBytes ip;
  if (!reader.read(ip, address.ip_bytes())) return false;
  std::memcpy(address.ip.data(), ip.data(), ip.size());
  locator.addresses.push_back(address);
  return address.is_offerable();
}

bool read_address(Reader& reader, std::uint16_t port, Locator& locator) {
  std::uint8_t tag = 0;
  if (!reader.read(tag)) return false;
  const auto family = static_cast<Family>(tag & ~advertised_flag);
  if (!read_ip(reader, {.family = family, .port = port}, locator)) return false;
  if ((tag & advertised_flag) == 0) return true;
  std::uint16_t& own_port = locator.addresses.back().port;
  return ++locator.advertised_count == locator.addresses.size() && reader.read(own_port) &&
         own_port != 0;
}

enum class Group : std::uint8_t { advertised, likely, other };

Group group_of(const Locator& locator, std::size_t index) {
  if (index < locator.advertised_count) return Group::advertised;
  return index < locator.likely_count ? Group::likely : Group::other;
}

// The indices of the addresses, in the order in which they get room: group by group, and in each
// the best `per_family` of either family before the surplus.
std::vector<std::size_t> order_of_choice(const Locator& locator, std::size_t per_family) {
  std::map<std::pair<Group, Family>, std::size_t> counts;
  std::multimap<std::pair<Group, bool>, std::size_t> ranked;
  for (std::size_t index = 0; index < locator.addresses.size(); ++index) {
    const Address& address = locator.addresses[index];
    const Group group = group_of(locator, index);
    const bool is_surplus =
        !address.is_loopback() && counts[{group, address.family}]++ >= per_family;
    ranked.emplace(std::pair(group, is_surplus), index);
  }
  std::vector<std::size_t> order;
  for (const auto& [rank, index] : ranked) order.push_back(index);
  return order;
}

// The short form of the addresses at `indices`, which ascend. It is dense only if it must be.
Bytes pack_short(const Locator& locator, std::span<const std::size_t> indices, bool has_loopback,
                 std::size_t room_bytes) {
  ShortLocatorHeader header{{}, locator.addresses.back().port};
  std::copy_n(locator.host.begin(), header.host.size(), header.host.begin());
  Bytes bytes(bytes_of(header).begin(), bytes_of(header).end());
  bytes.push_back(static_cast<std::byte>(has_loopback ? loopback_flag : 0));
  for (const std::size_t index : indices) {
    append_address(bytes, locator.addresses[index], index < locator.advertised_count);
  }
  const auto is_v6 = [&](std::size_t index) {
    return locator.addresses[index].family == Family::v6;
  };
  if (bytes.size() <= room_bytes || std::ranges::count_if(indices, is_v6) != 1 ||
      indices.front() < locator.advertised_count) {
    return bytes;
  }
  bytes.resize(sizeof header + 1);
  bytes.back() |= std::byte{dense_flag};
  append_ip(bytes, locator.addresses[*std::ranges::find_if(indices, is_v6)]);
  for (const std::size_t index : indices) {
    if (!is_v6(index)) append_ip(bytes, locator.addresses[index]);
  }
  return bytes;
}

// A peer's addresses, grouped by which host they would reach from this one.
struct Sorted {
  std::vector<Address> loopback;
  std::vector<Address> own;
  std::vector<Address> foreign;  // those on a directly connected subnet first
};

Sorted sort_addresses(const Locator& peer, const Host& here) {
  Sorted sorted;
  // What is advertised leads to the peer from anywhere, even if this host forwards it.
  const auto first_own =
      peer.addresses.begin() + static_cast<std::ptrdiff_t>(peer.advertised_count);
  sorted.foreign.assign(peer.addresses.begin(), first_own);
  for (const Address& address : std::span(first_own, peer.addresses.end())) {
    if (address.is_loopback()) {
      sorted.loopback.push_back(address);
    } else if (find_interface(here, address) != nullptr) {
      sorted.own.push_back(address);
    } else if (std::ranges::count(sorted.foreign, address) == 0) {
      sorted.foreign.push_back(address);
    }
  }
  std::stable_partition(sorted.foreign.begin(), sorted.foreign.end(),
                        [&](const Address& address) { return is_on_subnet(address, here); });
  return sorted;
}

std::vector<Address> joined(std::vector<Address> first, const std::vector<Address>& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

}  // namespace

Locator fit_locator(const Locator& locator) {
  if (locator.addresses.size() <= max_locator_addresses) return locator;
  std::vector<std::size_t> indices = order_of_choice(locator, max_locator_addresses / 4);
  // Names may advertise any number of addresses, and the host's own need room too.
  std::erase_if(indices, [&](std::size_t index) {
    return index >= max_locator_addresses / 2 && index < locator.advertised_count;
  });
  indices.resize(std::min(indices.size(), max_locator_addresses));
  std::ranges::sort(indices);
  Locator kept{locator.host, {}};
  for (const std::size_t index : indices) {
    kept.addresses.push_back(locator.addresses[index]);
    if (index < locator.advertised_count) ++kept.advertised_count;
  }
  return kept;
}

Bytes pack_locator(const Locator& locator) {
  const Locator kept = fit_locator(locator);
  const LocatorHeader header{kept.host, kept.addresses.back().port,
                             static_cast<std::uint16_t>(kept.addresses.size())};
  Bytes bytes(bytes_of(header).begin(), bytes_of(header).end());
  for (std::size_t index = 0; index < kept.addresses.size(); ++index) {
    append_address(bytes, kept.addresses[index], index < kept.advertised_count);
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
    if (!read_address(reader, header.port, locator)) return damaged_locator();
  }
  if (!reader.rest().empty() || locator.advertised_count == header.address_count)
    return damaged_locator();
  return locator;
}

Bytes pack_short_locator(const Locator& locator, std::size_t room_bytes) {
  const auto is_own_loopback = [&](std::size_t index) {
    return index >= locator.advertised_count && locator.addresses[index].is_loopback();
  };
  std::vector<std::size_t> candidates = order_of_choice(locator, 1);
  const bool has_loopback =
      std::erase_if(candidates, [&](std::size_t index) {
        return is_own_loopback(index) && locator.addresses[index].same_ip(usual_loopback);
      }) > 0;
  std::ranges::stable_sort(candidates, {}, is_own_loopback);
  // However many are advertised, the best of the host's own comes second.
  const auto best_own = std::ranges::find_if(candidates, [&](std::size_t index) {
    return group_of(locator, index) == Group::likely && !is_own_loopback(index);
  });
  if (best_own != candidates.end() && best_own != candidates.begin()) {
    std::rotate(candidates.begin() + 1, best_own, best_own + 1);
  }
  std::vector<std::size_t> indices;
  Bytes packed = pack_short(locator, indices, has_loopback, SIZE_MAX);
  for (const std::size_t candidate : candidates) {
    if (has_loopback && is_own_loopback(candidate)) break;
    const auto added = indices.insert(std::ranges::upper_bound(indices, candidate), candidate);
    Bytes larger = pack_short(locator, indices, has_loopback, room_bytes);
    if (larger.size() <= room_bytes) {
      packed = std::move(larger);
    } else {
      indices.erase(added);
    }
  }
  return packed.size() <= room_bytes && (has_loopback || !indices.empty()) ? packed : Bytes();
}

Result<Locator> parse_short_locator(ConstBytes bytes, const Host& here) {
  Reader reader(bytes);
  ShortLocatorHeader header{};
  std::uint8_t flags = 0;
  if (!reader.read(header) || !reader.read(flags)) return damaged_locator();
  Locator locator;
  std::ranges::copy(header.host, locator.host.begin());
  if (std::equal(header.host.begin(), header.host.end(), here.identity.begin())) {
    locator.host = here.identity;
  }
  const bool is_dense = (flags & dense_flag) != 0;
  while (!reader.rest().empty()) {
    const Family dense_family = locator.addresses.empty() ? Family::v6 : Family::v4;
    const bool is_sound =
        is_dense ? read_ip(reader, {.family = dense_family, .port = header.port}, locator)
                 : read_address(reader, header.port, locator);
    if (!is_sound) return damaged_locator();
  }
  if ((flags & loopback_flag) != 0) {
    const auto first_own =
        locator.addresses.begin() + static_cast<std::ptrdiff_t>(locator.advertised_count);
    locator.addresses.insert(first_own, usual_loopback)->port = header.port;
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
                    "its settings tcp_interfaces and tcp_advertise",
                    to_string(peer.addresses.back()));
}

}  // namespace keel::detail::tcp
