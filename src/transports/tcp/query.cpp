// Says of each network interface whether a worker's address would offer it.
#include <net/if.h>

#include <algorithm>
#include <memory>

#include "base/descriptor.hpp"
#include "transports/tcp/host.hpp"
#include "transports/tcp/transport.hpp"

namespace keel::detail::tcp {
namespace {

DeviceInfo query_interface(const std::string& name, const Host& host, const Config& config) {
  std::string addresses;
  for (const Interface& each : host.interfaces) {
    if (each.name != name) continue;
    const std::string text = to_string(each.address);
    addresses += (addresses.empty() ? "" : ", ") + text.substr(0, text.rfind(':'));
  }
  if (addresses.empty()) return {name, false, "it is down, or has no address but link-local ones"};
  const std::vector<std::string>& wanted = config.tcp_interfaces;
  if (!wanted.empty() && std::ranges::count(wanted, name) == 0) {
    return {name, false, "the setting tcp_interfaces leaves it out; it has " + addresses};
  }
  return {name, true, "it is up, with " + addresses};
}

// This includes interfaces that are down, and aliases such as "eth0:1", which only getifaddrs
// lists.
std::vector<std::string> interface_names(const Host& host) {
  std::vector<std::string> names;
  const StdioGuard guard;
  using Entry = struct if_nameindex;
  const std::unique_ptr<Entry, void (*)(Entry*)> all(if_nameindex(), if_freenameindex);
  for (const Entry* entry = all.get(); entry != nullptr && entry->if_index != 0; ++entry) {
    names.emplace_back(entry->if_name);
  }
  for (const Interface& each : host.interfaces) {
    if (std::ranges::count(names, each.name) == 0) names.push_back(each.name);
  }
  return names;
}

}  // namespace

TransportInfo query(const Config& config) {
  const Result<Host> host = describe_host();
  if (!host) return {"tcp", false, host.error().message};
  TransportInfo info{"tcp"};
  for (const std::string& name : interface_names(*host)) {
    info.devices.push_back(query_interface(name, *host, config));
  }
  const auto addresses = select_addresses(*host, config.tcp_interfaces);
  if (!config.use_tcp) {
    info.reason = "the setting transports leaves it out, so its ports only introduce";
  } else if (!addresses) {
    info.reason = addresses.error().message;
  } else {
    info.usable = true;
    info.reason = std::ranges::all_of(*addresses, &Address::is_loopback)
                      ? "it reaches this host alone, having no interface but loopback"
                      : "it reaches this host and others";
  }
  return info;
}

}  // namespace keel::detail::tcp
