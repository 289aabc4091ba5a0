// Asks the kernel for the host's identity and addresses.
#include "transports/tcp/host.hpp"

#include <fmt/format.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <memory>

#include "base/bytes.hpp"
#include "base/descriptor.hpp"
#include "base/error.hpp"

namespace keel::detail::tcp {
namespace {

// IFF_LOWER_UP, which the C library lacks. IFF_RUNNING follows the carrier up to a second late.
constexpr unsigned lower_up = 1U << 16U;

Token read_identity() {
  std::array<char, 64> boot_id{};
  struct stat network {};
  if (read_file("/proc/sys/kernel/random/boot_id", boot_id).empty() ||
      stat("/proc/thread-self/ns/net", &network) != 0) {
    return {};
  }
  return keyed_hash({}, {bytes_of(boot_id), bytes_of(network.st_ino)});
}

Error unusable_interface(const Host& host, const std::string& name) {
  const StdioGuard guard;
  std::vector<std::string> usable;
  for (const Interface& each : host.interfaces) {
    if (std::ranges::count(usable, each.name) == 0) usable.push_back(each.name);
  }
  return make_error(
      Status::invalid_argument,
      "the setting tcp_interfaces (KEEL_TCP_INTERFACES) names '{}', which {}; this host has {}",
      name, if_nametoindex(name.c_str()) == 0 ? "does not exist" : "is down or has no address",
      usable.empty() ? "none that is up" : fmt::format("{}", fmt::join(usable, ", ")));
}

}  // namespace

const Interface* find_interface(const Host& host, const Address& address) {
  const auto found = std::ranges::find_if(
      host.interfaces, [&](const Interface& each) { return each.address.same_ip(address); });
  return found == host.interfaces.end() ? nullptr : &*found;
}

std::string link_name(const Interface& interface) {
  return interface.name.substr(0, interface.name.find(':'));
}

bool shares_subnet(const Address& address, const Interface& interface) {
  if (address.family != interface.address.family) return false;
  for (std::size_t index = 0; index < address.ip_bytes(); ++index) {
    const int difference = address.ip[index] ^ interface.address.ip[index];
    if ((difference & interface.mask.ip[index]) != 0) return false;
  }
  return true;
}

bool is_on_subnet(const Address& address, const Host& host) {
  return std::ranges::any_of(host.interfaces,
                             [&](const Interface& each) { return shares_subnet(address, each); });
}

Result<Host> describe_host() {
  const StdioGuard guard;
  ifaddrs* first = nullptr;
  if (retry_interrupted([&] { return getifaddrs(&first); }) != 0) {
    return system_error("cannot list the network interfaces", errno);
  }
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner(first, freeifaddrs);
  Host host{read_identity(), {}};
  for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
    const auto address = from_native(entry->ifa_addr);
    if ((entry->ifa_flags & IFF_UP) == 0 || !address || !address->is_offerable()) continue;
    host.interfaces.push_back({entry->ifa_name, *address,
                               from_native(entry->ifa_netmask).value_or(Address{}),
                               (entry->ifa_flags & lower_up) != 0});
  }
  return host;
}

Result<std::vector<Address>> select_addresses(const Host& host,
                                              const std::vector<std::string>& names) {
  for (const std::string& name : names) {
    if (std::ranges::count(host.interfaces, name, &Interface::name) == 0) {
      return unusable_interface(host, name);
    }
  }
  std::vector<Address> addresses;
  for (const Interface& each : host.interfaces) {
    const bool wanted = names.empty() || std::ranges::count(names, each.name) != 0;
    if (wanted && std::ranges::count(addresses, each.address) == 0) {
      addresses.push_back(each.address);
    }
  }
  if (!addresses.empty()) return addresses;
  return Error{Status::system_error,
               "cannot use TCP: no network interface is up; bring one up (ip link set lo up), or "
               "leave tcp out of the setting transports"};
}

}  // namespace keel::detail::tcp
