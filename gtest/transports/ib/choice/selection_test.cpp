// A worker finds its port, address and MTU without settings, and each setting overrides that.
#include <sched.h>

#include "transports/ib/choice/rig.hpp"
#include "transports/ib/nic.hpp"
#include "util/scope.hpp"

namespace keel::test {
namespace {

using verbs_model::Device;
using verbs_model::infiniband_device;
using verbs_model::ipv4_gid;
using verbs_model::ipv6_gid;
using verbs_model::link_local_gid;
using verbs_model::roce_device;
using Gids = std::vector<verbs_model::Gid>;

constexpr ibv_gid_type v1 = IBV_GID_TYPE_ROCE_V1;
constexpr ibv_gid_type v2 = IBV_GID_TYPE_ROCE_V2;

// 10.0.SUBNET.HOST
verbs_model::Gid subnet_gid(std::uint8_t subnet, std::uint8_t host) {
  return {{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff, 10, 0, subnet, host}, v2};
}

Device with_ports(Device device, std::uint8_t count) {
  for (std::uint8_t more = 1; more < count; ++more) {
    device.ports.push_back(device.ports[0]);
    device.ports.back().lid += more;
  }
  return device;
}

class IbSelection : public OnModel {
 protected:
  static verbs_model::Path path_from(const Host& near, Host far) {
    for (verbs_model::Device& device : far.devices.value()) device.records_path = false;
    Side client(near);
    Side server(far);
    expect_talk(client, server, connect(client, server), "ib");
    return model().statistics().last_path;
  }
  static std::string port_of(const Devices& devices, const Settings& settings = {}) {
    const verbs_model::Path path = path_from({devices, settings}, infiniband_host(99));
    return path.device + ":" + std::to_string(path.port);
  }
  static void expect_indices(const Gids& one, const Gids& other, int of_one, int of_other) {
    EXPECT_EQ(path_from(roce_host(1, one), roce_host(2, other)).sgid_index, of_one);
    EXPECT_EQ(path_from(roce_host(2, other), roce_host(1, one)).sgid_index, of_other);
  }
};

TEST_F(IbSelection, InfinibandGoesByLidAlone) {
  const verbs_model::Path path = path_from(infiniband_host(3), infiniband_host(7));
  EXPECT_EQ(path.dlid, 7);
  EXPECT_FALSE(path.is_global);
  EXPECT_EQ(path.mtu, IBV_MTU_4096);
  EXPECT_EQ(path.service_level, 0);
}

TEST_F(IbSelection, AGlobalRouteIsAddedIfEitherPortDemandsOne) {
  const DeviceChange demand = [](Device& device) { device.ports[0].flags = IBV_QPF_GRH_REQUIRED; };
  EXPECT_TRUE(path_from(infiniband_host(3, demand), infiniband_host(7, demand)).is_global);
  EXPECT_TRUE(path_from(infiniband_host(3, demand), infiniband_host(7)).is_global);
  EXPECT_TRUE(path_from(infiniband_host(3), infiniband_host(7, demand)).is_global);
}

TEST_F(IbSelection, RoceTakesTheBestKindOfGidThatBothSidesHave) {
  const Gids all{link_local_gid(1, v1),
                 link_local_gid(1, v2),
                 {},
                 ipv6_gid(1, v1),
                 ipv6_gid(1),
                 {},
                 ipv4_gid(1, v1),
                 {},
                 ipv4_gid(1)};
  Gids fewer{{}, link_local_gid(2, v1), link_local_gid(2, v2), ipv6_gid(2), ipv4_gid(2)};
  for (const int expected : {8, 4, 1, 0}) {
    expect_indices(all, fewer, expected, static_cast<int>(fewer.size()) - 1);
    fewer.pop_back();
  }
}

TEST_F(IbSelection, RoceTakesTheAddressesThatShareASubnet) {
  expect_indices({subnet_gid(1, 1), subnet_gid(2, 1), subnet_gid(3, 1)},
                 {subnet_gid(4, 1), subnet_gid(5, 1), {}, subnet_gid(2, 200)}, 1, 3);
  Gids of_many_networks;
  for (std::uint8_t subnet = 0; subnet < 30; ++subnet) {
    of_many_networks.push_back(subnet_gid(subnet, 1));
  }
  expect_indices(of_many_networks, {subnet_gid(29, 2)}, 29, 0);
}

TEST_F(IbSelection, TheSmallerMtuIsTaken) {
  const Host small =
      infiniband_host(3, [](Device& device) { device.ports[0].active_mtu = IBV_MTU_512; });
  EXPECT_EQ(path_from(small, infiniband_host(7)).mtu, IBV_MTU_512);
  EXPECT_EQ(path_from(infiniband_host(7), small).mtu, IBV_MTU_512);
}

TEST_F(IbSelection, NearnessCountsForMoreThanSpeedAndForLessThanInfiniband) {
  cpu_set_t allowed;
  ASSERT_EQ(sched_getaffinity(0, sizeof allowed, &allowed), 0);
  const ScopeExit restore([&] { sched_setaffinity(0, sizeof allowed, &allowed); });
  cpu_set_t here{};
  CPU_SET(sched_getcpu(), &here);
  ASSERT_EQ(sched_setaffinity(0, sizeof here, &here), 0);
  const int node = detail::ib::current_numa_node();
  if (node > 7) GTEST_SKIP() << "the model has only eight NUMA nodes";

  Devices devices{roce_device("ethernet", 1), infiniband_device("slow", 2),
                  infiniband_device("fast", 3)};
  devices[0].numa_node = node;
  devices[1].ports[0].active_speed = 4;
  devices[1].numa_node = devices[2].numa_node = (node + 1) % 8;
  EXPECT_EQ(port_of(devices), "fast:1");
  devices[1].numa_node = node;
  EXPECT_EQ(port_of(devices), "slow:1");
}

TEST_F(IbSelection, PortsThatAreNotActiveArePassedOver) {
  Devices devices{infiniband_device("first", 1), with_ports(infiniband_device("second", 2), 3)};
  devices[0].ports[0].state = IBV_PORT_DOWN;
  devices[1].ports[0].state = IBV_PORT_INIT;
  devices[1].ports[1].state = IBV_PORT_ARMED;
  EXPECT_EQ(port_of(devices), "second:3");
}

TEST_F(IbSelection, APortThatComesUpAgainServesTheNextEndpoint) {
  Side client({.settings = {{"ib_devices", "model0"}}});
  Side server({.settings = {{"ib_devices", "model1"}}});
  expect_talk(client, server, connect(client, server, Way::listener), "ib");
  model().set_port_up("model0", 1, false);
  EXPECT_TRUE(says(connect(client, server, Way::listener).transport_reason,
                   "model0:1 cannot be used: its state is"));
  model().set_port_up("model0", 1, true);
  expect_talk(client, server, connect(client, server, Way::listener), "ib");
}

TEST_F(IbSelection, EachEndpointSeesTheGidTableAsItIsThen) {
  verbs_model::Device far = roce_device("far", 2);
  far.records_path = false;
  model().set_devices({roce_device("near", 1), far});
  Side client({.settings = {{"ib_devices", "near"}}});
  Side server({.settings = {{"ib_devices", "far"}}});
  EXPECT_TRUE(says(connect(client, server, Way::listener).remote, "RoCE v2 192.0.2.2 by near:1"));
  model().set_gids("near", 1, {{}, {}, {}, {}, {}, ipv4_gid(11)});
  model().set_gids("far", 1, {{}, ipv4_gid(12), {}, {}, {}, {}});
  const EndpointInfo later = connect(client, server, Way::listener);
  expect_talk(client, server, later, "ib");
  EXPECT_TRUE(says(later.remote, "192.0.2.12"));
  EXPECT_EQ(model().statistics().last_path.sgid_index, 5);
  model().set_gids("near", 1, Gids(6));
  EXPECT_TRUE(says(connect(client, server, Way::listener).transport_reason, "it has no GID"));
}

TEST_F(IbSelection, IbDevicesNamesDevicesOrPorts) {
  const Devices devices{infiniband_device("ib1", 1), with_ports(infiniband_device("ib10", 2), 2)};
  EXPECT_EQ(port_of(devices), "ib1:1");
  EXPECT_EQ(port_of(devices, {{"ib_devices", "ib10"}}), "ib10:1");
  EXPECT_EQ(port_of(devices, {{"ib_devices", "ib10:2"}}), "ib10:2");
  EXPECT_EQ(port_of(devices, {{"ib_devices", "on_other_hosts, ib10:2"}}), "ib10:2");
}

TEST_F(IbSelection, EachOverrideReachesTheQueuePair) {
  const Host overridden = with(roce_host(1), {{"ib_gid_index", "2"},
                                              {"ib_mtu", "512"},
                                              {"ib_service_level", "5"},
                                              {"ib_traffic_class", "106"}});
  const verbs_model::Path own = path_from(overridden, roce_host(2));
  EXPECT_EQ(own.sgid_index, 2);
  EXPECT_EQ(own.mtu, IBV_MTU_512);
  EXPECT_EQ(own.service_level, 5);
  EXPECT_EQ(own.traffic_class, 106);
  const verbs_model::Path peers = path_from(roce_host(2), overridden);
  EXPECT_EQ(peers.sgid_index, 2);
  EXPECT_EQ(peers.mtu, IBV_MTU_512);
  EXPECT_EQ(peers.traffic_class, 0);
  EXPECT_EQ(path_from(with(roce_host(1), {{"ib_mtu", "4096"}}), roce_host(2)).mtu, IBV_MTU_1024);
}

TEST_F(IbSelection, SharedMemoryIsStillPreferred) {
  for (const Way way : every_way) {
    for (const char* allowed : {"all", "shm,ib"}) {
      Side client({.settings = {{"transports", allowed}}});
      Side server({.settings = {{"transports", allowed}}});
      expect_talk(client, server, connect(client, server, way), "shm");
      EXPECT_EQ(model().statistics().live.queue_pairs, 0);
    }
  }
}

}  // namespace
}  // namespace keel::test
