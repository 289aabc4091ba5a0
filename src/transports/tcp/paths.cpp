// Packs and checks offers, and tells from the first lane's addresses what lies between the two
// sides.
#include "transports/tcp/paths.hpp"

#include <algorithm>
#include <set>

#include "transports/tcp/resolver.hpp"

namespace keel::detail::tcp {
namespace {

constexpr std::size_t most_addresses = 2 * most_links;

// Each address follows as its link, its family, and its 4 or 16 bytes.
struct OfferHead {
  Ends lane;  // as the offering side sees it
  std::uint16_t port;
  std::uint16_t reserved = 0;
  std::uint32_t reserved_too = 0;
};
static_assert(sizeof(OfferHead) == 56);

// What a side keeps of an offer. The addresses of the peer's other links follow, as in the offer.
struct PathsHead {
  Address first;  // the first lane's far end
  std::uint16_t port;
  bool has_dialled;
  bool is_direct;  // `first` is the peer's own address, with no proxy or NAT in front of it
  std::uint32_t has_port_on_first;
};

void append_address(Bytes& to, const LinkAddress& each) {
  to.push_back(std::byte{each.link});
  to.push_back(static_cast<std::byte>(each.address.family));
  append(to, bytes_of(each.address.ip).first(each.address.ip_bytes()));
}

// It stops at the first that is invalid.
std::vector<LinkAddress> read_addresses(Reader reader, std::uint16_t port) {
  std::vector<LinkAddress> addresses;
  for (std::array<std::uint8_t, 2> head{};
       addresses.size() < most_addresses && reader.read(head);) {
    Address address{.family = static_cast<Family>(head[1]), .port = port};
    ConstBytes ip;
    if (head[0] >= most_links || (address.family != Family::v4 && address.family != Family::v6) ||
        !reader.read(ip, address.ip_bytes())) {
      break;
    }
    std::ranges::copy(ip, writable_bytes_of(address.ip).begin());
    if (address.is_offerable()) addresses.push_back({address, head[0]});
  }
  return addresses;
}

bool is_same_end(const Address& one, const Address& other) {
  return one.same_ip(other) && one.port == other.port;
}

bool owns(const Host& host, const Address& address) {
  return find_interface(host, address) != nullptr;
}

}  // namespace

std::vector<LinkAddress> number_links(std::span<const Address> ranked, const Host& host) {
  std::vector<std::string> names;
  std::vector<LinkAddress> numbered;
  for (const Address& address : ranked) {
    const Interface* owner = find_interface(host, address);
    if (owner == nullptr || address.is_loopback() || numbered.size() == most_addresses) continue;
    const auto link =
        static_cast<std::size_t>(std::ranges::find(names, link_name(*owner)) - names.begin());
    if (link == most_links) continue;
    if (link == names.size()) names.push_back(link_name(*owner));
    numbered.push_back({address, static_cast<std::uint8_t>(link)});
  }
  return numbered;
}

Bytes pack_offer(const Ends& lane, std::uint16_t port, std::span<const LinkAddress> addresses) {
  Bytes offer;
  append(offer, bytes_of(OfferHead{lane, port}));
  for (const LinkAddress& each : addresses) append_address(offer, each);
  return offer;
}

// Other links are used only if nothing translates the first lane. A user who has put a tunnel in
// between may rely on it for encryption, and must not be bypassed.
PeerPaths read_offer(const Ends& lane, ConstBytes offer, bool has_dialled, const Host& here) {
  Reader reader(offer);
  OfferHead theirs{};
  (void)reader.read(theirs);
  const bool is_seen_as_is = is_same_end(lane.own, theirs.lane.peer);
  // A tunnel that ends on loopback has the same address at both of its ends.
  const bool is_direct =
      is_same_end(lane.peer, theirs.lane.own) && (is_seen_as_is || !lane.peer.is_loopback());
  std::vector<LinkAddress> addresses = read_addresses(reader, theirs.port);
  if (theirs.port == 0 || !is_direct) addresses.clear();
  const auto first = std::ranges::find_if(
      addresses, [&](const LinkAddress& each) { return each.address.same_ip(lane.peer); });
  const bool is_offered = first != addresses.end();

  PeerPaths paths{.can_be_dialled = is_seen_as_is && is_direct};
  append(paths.packed,
         bytes_of(PathsHead{lane.peer, theirs.port, has_dialled, is_direct, is_offered ? 1U : 0U}));
  if (!is_seen_as_is || lane.peer.is_loopback() || owns(here, lane.peer)) return paths;
  // The first lane's link gets the number 0, and the others keep their order.
  const std::uint8_t first_link = is_offered ? first->link : most_links;
  for (LinkAddress each : addresses) {
    if (each.link == first_link || each.address.is_loopback() || owns(here, each.address)) continue;
    if (each.link < first_link && ++each.link == most_links) continue;
    append_address(paths.packed, each);
    paths.has_other_links = true;
  }
  paths.packed.shrink_to_fit();
  return paths;
}

std::vector<JoinRoute> list_join_routes(const PeerPaths& peer, const Address& latest_peer,
                                        const Host& here, const LinkFinder& find_link,
                                        std::span<const std::string> interfaces) {
  Reader reader(peer.packed);
  PathsHead head{};
  if (!reader.read(head)) return {};
  std::vector<JoinRoute> routes;
  const auto add = [&](const Address& address, std::uint8_t link, bool is_direct, bool is_rail) {
    const bool is_known = is_direct && (link == 0 || address.same_ip(latest_peer));
    routes.push_back({to_routes({&address, 1}).front(), link, is_direct, is_known, is_rail});
  };
  if (head.has_dialled) add(head.first, 0, head.is_direct, true);
  Address own_port = head.first;
  own_port.port = head.port;
  if (head.has_port_on_first != 0 && !(head.has_dialled && own_port == head.first)) {
    add(own_port, 0, true, true);
  }

  // Of each link's addresses, one on a directly connected subnet is taken if there is any.
  std::vector<LinkAddress> others = read_addresses(reader, head.port);
  std::ranges::stable_sort(others, {}, [&](const LinkAddress& each) {
    return std::pair(each.link, !is_on_subnet(each.address, here));
  });
  std::set<std::string> links_taken;
  if (!others.empty()) links_taken.insert(find_link(head.first));
  std::uint8_t last_link = 0;
  for (const auto& [address, link] : others) {
    const std::string own_link = link == last_link ? "" : find_link(address);
    const bool is_allowed =
        interfaces.empty() || std::ranges::any_of(interfaces, [&](const std::string& name) {
          return name.substr(0, name.find(':')) == own_link;
        });
    if (own_link.empty() || !is_allowed) continue;
    last_link = link;
    add(address, link, true, links_taken.insert(own_link).second);
  }
  return routes;
}

}  // namespace keel::detail::tcp
