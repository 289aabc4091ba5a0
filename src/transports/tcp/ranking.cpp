// Reads the routing tables from /proc, and ranks addresses by carrier and route.
#include "transports/tcp/ranking.hpp"

#include <linux/ethtool.h>
#include <linux/sockios.h>
#include <net/if.h>
#include <sys/ioctl.h>

#include <algorithm>
#include <array>
#include <map>
#include <memory>
#include <string_view>
#include <tuple>

#include "base/descriptor.hpp"
#include "util/units.hpp"

namespace keel::detail::tcp {
namespace {

// Which columns of a routing table hold what. The numbers in them are hexadecimal.
struct RouteTable {
  const char* path;
  Family family;
  std::size_t interface;
  std::size_t prefix;  // its mask or its length
  std::size_t gateway;
};

constexpr std::array route_tables{
    RouteTable{"/proc/thread-self/net/route", Family::v4, 0, 7, 2},
    RouteTable{"/proc/thread-self/net/ipv6_route", Family::v6, 9, 1, 4}};

bool is_zero(std::string_view digits) { return digits.find_first_not_of('0') == std::string::npos; }

void read_routes(const RouteTable& table, Topology& topology) {
  // A router's table may have a million lines, of which the first will do.
  const auto buffer = std::make_unique_for_overwrite<std::array<char, 256 << 10>>();
  const std::string_view text = read_file(table.path, *buffer);
  for (std::size_t begin = 0, end = 0; (end = text.find('\n', begin)) != std::string::npos;
       begin = end + 1) {
    const auto columns = split_list(std::string_view(text).substr(begin, end - begin));
    if (columns.size() <= std::max(table.interface, table.prefix)) continue;
    const std::pair link(columns[table.interface], table.family);
    if (link.first == "lo") continue;  // where the routes that reject are listed
    if (is_zero(columns[table.prefix])) topology.with_default_route.insert(link);
    if (!is_zero(columns[table.gateway])) topology.with_gateway.insert(link);
  }
}

// Sysfs would describe the network namespace in which it was mounted, which may be another.
bool is_bridge(const Descriptor& socket, const std::string& name) {
  ethtool_drvinfo driver{};
  driver.cmd = ETHTOOL_GDRVINFO;
  ifreq request{};
  name.copy(request.ifr_name, sizeof request.ifr_name - 1);
  request.ifr_data = reinterpret_cast<char*>(&driver);
  return ioctl(socket.get(), SIOCETHTOOL, &request) == 0 &&
         std::string_view(driver.driver) == "bridge";
}

// In the order of preference.
enum class Preference : std::uint8_t { loopback, likely, local_bridge, no_carrier, redundant };
enum class Routing : std::uint8_t { default_route, gateway, subnet_only };

Routing routing_of(const std::pair<std::string, Family>& link, const Topology& topology) {
  if (topology.with_default_route.contains(link)) return Routing::default_route;
  return topology.with_gateway.contains(link) ? Routing::gateway : Routing::subnet_only;
}

Preference preference_of(const Interface& interface, Routing routing, const Topology& topology) {
  if (interface.address.is_loopback()) return Preference::loopback;
  if (!interface.has_carrier) return Preference::no_carrier;
  const bool is_local =
      routing == Routing::subnet_only && topology.bridges.contains(link_name(interface));
  return is_local ? Preference::local_bridge : Preference::likely;
}

}  // namespace

Topology read_topology(const Host& host) {
  Topology topology;
  for (const RouteTable& table : route_tables) read_routes(table, topology);
  const Descriptor socket =
      Descriptor::open([] { return ::socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0); });
  std::set<std::string> names;
  for (const Interface& each : host.interfaces) names.insert(link_name(each));
  for (const std::string& name : names) {
    if (is_bridge(socket, name)) topology.bridges.insert(name);
  }
  return topology;
}

Ranking rank_addresses(std::span<const Address> addresses, const Host& host,
                       const Topology& topology) {
  // An interface's second address comes after every other's first, so that none crowds them out.
  using Rank = std::tuple<Preference, std::size_t, Routing>;
  std::multimap<Rank, Address> ranked;
  std::map<std::pair<std::string, Family>, std::size_t> counts;
  for (const Address& address : addresses) {
    const Interface* owner = find_interface(host, address);
    if (owner == nullptr) continue;
    const std::pair link(link_name(*owner), address.family);
    const Routing routing = routing_of(link, topology);
    const std::size_t earlier = counts[link]++;
    Preference preference = preference_of(*owner, routing, topology);
    // One loopback address of a family is all that a peer on this host needs.
    if (preference == Preference::loopback && earlier != 0) preference = Preference::redundant;
    ranked.emplace(Rank{preference, earlier, routing}, address);
  }
  Ranking ranking;
  for (const auto& [rank, address] : ranked) {
    ranking.addresses.push_back(address);
    if (std::get<Preference>(rank) <= Preference::likely) ++ranking.likely_count;
  }
  return ranking;
}

}  // namespace keel::detail::tcp
