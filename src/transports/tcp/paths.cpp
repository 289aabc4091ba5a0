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
  Ends first;  // of the first lane
  std::uint16_t port;
  bool has_dialled;
  bool is_direct;  // `first.peer` is the peer's own address, with no proxy or NAT in front of it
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

// Chooses the link of this host by which each route leaves.
class Exits {
 public:
  struct Exit {
    std::string link;
    std::optional<Source> source{};  // if it is not the routing table's choice
  };

  Exits(const Host& here, const LinkFinder& find_link, std::span<const std::string> allowed)
      : here_(here), find_link_(find_link), allowed_(allowed) {}

  /// The routing table knows only one way into a subnet, even if that link has no carrier. So where
  /// its link is not free, another one on that subnet is preferred.
  [[nodiscard]] std::optional<Exit> choose(const Address& target) const {
    const std::string routed = find_link_(target);
    const Interface* other = nullptr;
    for (const Interface& each : here_.interfaces) {
      const std::string link = link_name(each);
      const bool is_free = each.has_carrier && is_allowed(link) && !taken_.contains(link);
      if (is_free && link == routed) return Exit{routed};
      if (is_free && other == nullptr && shares_subnet(target, each)) other = &each;
    }
    if (other == nullptr) return is_allowed(routed) ? std::optional(Exit{routed}) : std::nullopt;
    Exit exit{link_name(*other), Source{other->address}};
    exit.link.copy(exit.source->interface.data(), exit.source->interface.size() - 1);
    return exit;
  }
  /// False if a route has taken it already.
  bool take(const std::string& link) { return taken_.insert(link).second; }

  [[nodiscard]] bool is_allowed(const std::string& link) const {
    const auto names_it = [&](const std::string& name) {
      return link_name({name, {}, {}}) == link;
    };
    return !link.empty() && (allowed_.empty() || std::ranges::any_of(allowed_, names_it));
  }

 private:
  const Host& here_;
  const LinkFinder& find_link_;
  std::span<const std::string> allowed_;
  std::set<std::string> taken_;
};

Route route_to(const Address& address, const std::optional<Source>& source = {}) {
  Route route = to_routes({&address, 1}).front();
  if (source) append(route.target, bytes_of(*source));
  return route;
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
  const bool is_own_end_untranslated = is_same_end(lane.own, theirs.lane.peer);
  // A tunnel that ends on loopback has the same address at both of its ends.
  const bool is_direct = is_same_end(lane.peer, theirs.lane.own) &&
                         (is_own_end_untranslated || !lane.peer.is_loopback());
  std::vector<LinkAddress> addresses = read_addresses(reader, theirs.port);
  if (theirs.port == 0 || !is_direct) addresses.clear();
  const auto first = std::ranges::find_if(
      addresses, [&](const LinkAddress& each) { return each.address.same_ip(lane.peer); });
  const bool is_offered = first != addresses.end();

  const bool is_on_this_host = lane.peer.is_loopback() || owns(here, lane.peer);
  PeerPaths paths{.can_be_dialled = is_on_this_host && is_own_end_untranslated && is_direct,
                  .has_no_proxy = has_dialled ? is_own_end_untranslated
                                              : is_same_end(lane.peer, theirs.lane.own)};
  append(paths.packed,
         bytes_of(PathsHead{lane, theirs.port, has_dialled, is_direct, is_offered ? 1U : 0U}));
  if (!is_own_end_untranslated || is_on_this_host) return paths;
  // The first lane's link gets the number 0, and the others keep their order.
  const std::uint8_t first_link = is_offered ? first->link : most_links;
  for (LinkAddress each : addresses) {
    if (each.link == first_link || each.address.is_loopback() || owns(here, each.address)) continue;
    if (each.link < first_link) ++each.link;
    if (each.link == most_links) continue;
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
  std::vector<LinkAddress> others = read_addresses(reader, head.port);
  Exits exits(here, find_link, interfaces);

  std::vector<JoinRoute> routes;
  const auto add_first = [&](const Address& address) {
    routes.push_back({.route = route_to(address),
                      .is_direct = head.is_direct,
                      .is_on_peer_host = head.is_direct,
                      .is_join_port = head.has_port_on_first != 0 && address.port == head.port,
                      .is_rail = true});
  };
  if (head.has_dialled) add_first(head.first.peer);
  Address join_address = head.first.peer;
  join_address.port = head.port;
  if (head.has_port_on_first != 0 && !(head.has_dialled && join_address == head.first.peer)) {
    add_first(join_address);
  }
  if (others.empty()) return routes;

  // While the first lane's link is down, a gateway on another may lead to the same address. A lane
  // would keep that detour for life, so it counts as the worst path.
  std::vector<JoinRoute> detours;
  const std::string first_link = find_link(head.first.peer);
  const Interface* first_interface = find_interface(here, head.first.own);
  if (first_interface != nullptr && link_name(*first_interface) == first_link) {
    exits.take(first_link);
  } else {
    if (exits.is_allowed(first_link)) detours = routes;
    routes.clear();
  }

  // Of each link's addresses, one on a directly connected subnet is taken if there is any.
  std::ranges::stable_sort(others, {}, [&](const LinkAddress& each) {
    return std::pair(each.link, !is_on_subnet(each.address, here));
  });
  std::uint8_t last_link = 0;
  for (const auto& [address, link] : others) {
    const auto exit = link == last_link ? std::nullopt : exits.choose(address);
    if (!exit) continue;
    last_link = link;
    routes.push_back({.route = route_to(address, exit->source),
                      .link = link,
                      .is_direct = true,
                      .is_on_peer_host = address.same_ip(latest_peer),
                      .is_join_port = true,
                      .is_rail = exits.take(exit->link)});
  }
  for (JoinRoute& detour : detours) {
    detour.link = most_links;
    detour.is_rail = false;
    routes.push_back(std::move(detour));
  }
  return routes;
}

}  // namespace keel::detail::tcp
