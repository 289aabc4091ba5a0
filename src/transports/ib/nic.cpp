// Checks whether each port is usable, and ranks the ports.
#include "transports/ib/nic.hpp"

#include <arpa/inet.h>
#include <fmt/format.h>
#include <sched.h>

#include <algorithm>
#include <cstring>
#include <fstream>
#include <span>
#include <tuple>

#include "base/descriptor.hpp"
#include "base/error.hpp"

namespace keel::detail::ib {
namespace {

Error unusable(std::string reason) { return {Status::unreachable, std::move(reason)}; }

Result<Owned<ibv_device*>> list_devices() {
  const StdioGuard guard;
  int count = 0;
  Owned<ibv_device*> list(ibv_get_device_list(&count));
  if (!list && (errno == EMFILE || errno == ENFILE || errno == ENOMEM)) {
    return system_error("cannot list the RDMA devices", errno);
  }
  if (!list || count == 0) return unusable("this host has no RDMA device");
  return list;
}

// Routable addresses come first.
int rank_of(const Gid& gid) {
  if (gid.network != Network::roce_v2) return 3;
  if (gid.is_ipv4()) return 0;
  return gid.is_link_local() ? 2 : 1;
}

std::vector<Gid> read_gids(ibv_context& context, std::uint8_t port, const ibv_port_attr& attributes,
                           int most) {
  const bool is_infiniband = attributes.link_layer != IBV_LINK_LAYER_ETHERNET;
  std::vector<Gid> gids;
  for (int index = 0; index < std::min(most, attributes.gid_tbl_len); ++index) {
    ibv_gid_entry entry{};
    if (ibv_query_gid_ex(&context, port, index, &entry, 0) != 0) continue;
    Gid gid{.index = static_cast<std::uint8_t>(index)};
    std::memcpy(gid.bytes.data(), &entry.gid, gid.bytes.size());
    gid.network = entry.gid_type == IBV_GID_TYPE_ROCE_V2 ? Network::roce_v2 : Network::roce_v1;
    if (is_infiniband) gid.network = Network::infiniband;
    gid.needs_global_route = !is_infiniband || (attributes.flags & IBV_QPF_GRH_REQUIRED) != 0;
    if (gid.bytes != Gid().bytes) gids.push_back(gid);
  }
  std::ranges::stable_sort(gids, {}, rank_of);
  return gids;
}

Result<std::vector<Gid>> select_gids(ibv_context& context, std::uint8_t port,
                                     const ibv_port_attr& attributes, const Config& config) {
  constexpr int whole_table = 256;
  const int usual = attributes.link_layer == IBV_LINK_LAYER_ETHERNET ? whole_table : 1;
  const std::optional<int> wanted = config.ib_gid_index;
  std::vector<Gid> gids = read_gids(context, port, attributes, wanted ? *wanted + 1 : usual);
  std::erase_if(gids, [&](const Gid& gid) { return wanted && gid.index != *wanted; });
  if (!gids.empty()) return gids;

  constexpr std::size_t most_listed = 8;
  gids = read_gids(context, port, attributes, usual);
  if (!wanted || gids.empty()) {
    return unusable("it has no GID; give its network interface an address");
  }
  std::string reason = fmt::format("it has no GID at index {} (the setting ib_gid_index)", *wanted);
  for (const Gid& gid : std::span(gids).first(std::min(gids.size(), most_listed))) {
    reason += fmt::format(", {} is {}", gid.index, to_string(gid));
  }
  return unusable(reason);
}

// RoCE has no partitions to choose from.
Result<std::vector<Pkey>> select_pkeys(ibv_context& context, std::uint8_t port,
                                       const ibv_port_attr& attributes, const Config& config) {
  if (attributes.link_layer == IBV_LINK_LAYER_ETHERNET) return std::vector{Pkey()};
  std::vector<Pkey> pkeys;
  for (std::uint16_t index = 0; index < attributes.pkey_tbl_len; ++index) {
    __be16 big_endian = 0;
    if (ibv_query_pkey(&context, port, index, &big_endian) != 0) {
      return system_error("cannot read its partition keys", errno);
    }
    const Pkey pkey{ntohs(big_endian), index};
    if (pkey.partition() != 0) pkeys.push_back(pkey);
  }
  std::ranges::stable_sort(pkeys, {}, [](const Pkey& each) { return !each.is_full_member(); });
  if (pkeys.empty()) return unusable("it is in no partition; check the subnet manager");
  if (!config.ib_pkey) return pkeys;

  const Pkey wanted{static_cast<std::uint16_t>(*config.ib_pkey)};
  const auto found = std::ranges::find(pkeys, wanted.partition(), &Pkey::partition);
  if (found != pkeys.end()) return std::vector{*found};
  constexpr std::size_t most_listed = 8;
  std::string reason =
      fmt::format("it is not in the partition {:#06x} (the setting ib_pkey), but has", wanted.key);
  for (const Pkey& pkey : std::span(pkeys).first(std::min(pkeys.size(), most_listed))) {
    reason += fmt::format(" {:#06x}", pkey.key);
  }
  return unusable(reason);
}

// `active_width` and `active_speed` each have one bit set.
unsigned gigabits_of(const ibv_port_attr& attributes) {
  constexpr std::array<unsigned, 8> lanes{1, 4, 8, 12, 2, 1, 1, 1};
  constexpr std::array<unsigned, 9> lane_gigabits{2, 4, 8, 10, 14, 25, 50, 100, 200};
  return lanes[std::countr_zero(attributes.active_width) % lanes.size()] *
         lane_gigabits[std::countr_zero(attributes.active_speed)];
}

Result<PortState> query_port_state(ibv_context& context, std::uint8_t port, const Config& config,
                                   const std::vector<Pkey>& known_pkeys = {}) {
  ibv_port_attr attributes{};
  if (const int code = ibv_query_port(&context, port, &attributes)) {
    return system_error("cannot query it", code);
  }
  if (attributes.state != IBV_PORT_ACTIVE) {
    return unusable(
        fmt::format("its state is {}; check the cable, and the subnet manager or the "
                    "network interface",
                    ibv_port_state_str(attributes.state)));
  }
  auto gids = select_gids(context, port, attributes, config);
  if (!gids) return gids.error();
  auto pkeys = known_pkeys.empty() ? select_pkeys(context, port, attributes, config) : known_pkeys;
  if (!pkeys) return pkeys.error();
  ibv_mtu mtu = attributes.active_mtu;
  while (config.ib_mtu_bytes && (128 << mtu) > *config.ib_mtu_bytes) mtu = ibv_mtu(mtu - 1);
  return PortState{.lid = attributes.lid,
                   .mtu = mtu,
                   .max_message_bytes = attributes.max_msg_sz,
                   .gigabits = gigabits_of(attributes),
                   .gids = std::move(gids).value(),
                   .pkeys = std::move(pkeys).value()};
}

bool is_named(const Config& config, const std::string& name) {
  return std::ranges::find(config.ib_devices, name) != config.ib_devices.end();
}

bool is_wanted(const Config& config, const std::string& device) {
  return config.ib_devices.empty() ||
         std::ranges::any_of(config.ib_devices, [&](std::string_view each) {
           return each.substr(0, each.find(':')) == device;
         });
}

int numa_node_of(const ibv_device& device) {
  int node = -1;
  std::ifstream file(fmt::format("{}/device/numa_node", device.ibdev_path));
  return file >> node ? node : -1;
}

Result<std::shared_ptr<ibv_context>> open_device(ibv_device& device, ibv_device_attr& limits) {
  if (device.transport_type != IBV_TRANSPORT_IB) {
    return unusable("it is neither InfiniBand nor RoCE");
  }
  Owned<ibv_context> context(ibv_open_device(&device));
  if (!context) return system_error("cannot open it; check the rights of /dev/infiniband", errno);
  // mlx5 checks for PCI atomics, and so reports IBV_ATOMIC_GLOB, only in the extended query.
  ibv_device_attr_ex extended{};
  const int code = ibv_query_device_ex(context.get(), nullptr, &extended);
  if (code != 0) return system_error("cannot query it", code);
  limits = extended.orig_attr;
  if (limits.max_srq == 0) return unusable("it has no shared receive queue");
  if (limits.max_qp_rd_atom < 1 || limits.max_qp_init_rd_atom < 1) {
    return unusable("it has no RDMA read");
  }
  return std::shared_ptr<ibv_context>(std::move(context));
}

void add_ports(std::vector<FoundPort>& ports, ibv_device& device, const Config& config) {
  const std::string name = ibv_get_device_name(&device);
  const Error left_out = unusable(fmt::format("the setting ib_devices is '{}', which leaves it out",
                                              fmt::join(config.ib_devices, ",")));
  if (!is_wanted(config, name)) return ports.push_back({.name = name, .state = left_out});
  ibv_device_attr limits{};
  const auto context = open_device(device, limits);
  if (!context) return ports.push_back({.name = name, .state = context.error()});
  for (int each = 1; each <= limits.phys_port_cnt; ++each) {
    const auto number = static_cast<std::uint8_t>(each);
    const std::string port_name = fmt::format("{}:{}", name, each);
    const bool is_allowed =
        config.ib_devices.empty() || is_named(config, name) || is_named(config, port_name);
    ports.push_back({*context, port_name, number, numa_node_of(device),
                     is_allowed ? query_port_state(**context, number, config) : left_out, limits,
                     is_allowed});
  }
}

}  // namespace

bool Gid::is_ipv4() const noexcept {
  constexpr std::array<std::uint8_t, 12> mapped{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff};
  return std::equal(mapped.begin(), mapped.end(), bytes.begin());
}

std::string to_string(const Gid& gid) {
  std::array<char, INET6_ADDRSTRLEN> text{};
  const bool is_ipv4 = gid.is_ipv4();
  inet_ntop(is_ipv4 ? AF_INET : AF_INET6, &gid.bytes[is_ipv4 ? 12 : 0], text.data(), text.size());
  if (gid.network == Network::infiniband) return fmt::format("InfiniBand {}", text.data());
  return fmt::format("RoCE v{} {}", gid.network == Network::roce_v1 ? 1 : 2, text.data());
}

std::optional<Error> why_no_nic() {
  const auto list = list_devices();
  return list ? std::nullopt : std::optional(list.error());
}

int current_numa_node() {
  unsigned node = 0;
  return getcpu(nullptr, &node) == 0 ? static_cast<int>(node) : -1;
}

Result<std::vector<FoundPort>> find_ports(const Config& config, int numa_node) {
  const auto list = list_devices();
  if (!list) return list.error();
  // This must precede `ibv_open_device`, in which a driver may already pin pages.
  if (const auto pinnable = prepare_for_fork(); !pinnable) return pinnable.error();
  const StdioGuard guard;
  std::vector<FoundPort> ports;
  for (ibv_device** device = list->get(); *device != nullptr; ++device) {
    add_ports(ports, **device, config);
  }
  // InfiniBand ranks above NUMA locality: a host's Ethernet port may be only for management, and
  // the workers on all its NUMA nodes must use the same network.
  const auto merit = [&](const FoundPort& port) {
    return std::tuple(port.state.ok(), port.state && port.state->is_infiniband(),
                      port.numa_node == numa_node, port.state ? port.state->gigabits : 0);
  };
  std::ranges::stable_sort(ports, std::greater(), merit);
  return ports;
}

std::optional<Error> why_no_port(const std::vector<FoundPort>& ports) {
  if (!ports.empty() && ports.front().state) return std::nullopt;
  Error error{Status::unreachable, "no RDMA port can be used"};
  for (const FoundPort& port : ports) {
    if (port.state.status() == Status::limit_reached) error.status = Status::limit_reached;
    error.message += fmt::format(" ({}: {})", port.name, port.state.error().message);
  }
  return error;
}

Result<Nic> Nic::open(const Config& config, int numa_node, std::string_view name) {
  auto ports = find_ports(config, numa_node);
  if (!ports) return ports.error();
  std::erase_if(ports.value(),
                [&](const FoundPort& each) { return !name.empty() && each.name != name; });
  if (auto error = why_no_port(*ports)) return *error;
  const Result<Pinnable> pinnable = prepare_for_fork();
  if (!pinnable) return pinnable.error();
  const FoundPort& best = ports->front();
  Nic nic{.context = best.context,
          .limits = best.limits,
          .name = best.name,
          .port = best.number,
          .pkeys = best.state->pkeys,
          .pinnable = *pinnable};
  const auto next = std::find_if(ports->begin() + 1, ports->end(),
                                 [](const FoundPort& each) { return each.is_allowed; });
  if (next != ports->end()) nic.next_best = next->name;
  nic.domain.reset(ibv_alloc_pd(nic.context.get()));
  if (!nic.domain) {
    const int code = errno;
    return verbs_error("cannot make a protection domain on " + nic.name, code);
  }
  return nic;
}

Result<PortState> Nic::query_state(const Config& config) const {
  const StdioGuard guard;  // libibverbs reads sysfs
  Result<PortState> state = query_port_state(*context, port, config, pkeys);
  if (state) return state;
  return make_error(state.status(), "{} cannot be used: {}", name, state.error().message);
}

}  // namespace keel::detail::ib
