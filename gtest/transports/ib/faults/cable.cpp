// Cuts and mends the link between two NICs, and lays a second network.
#include "transports/ib/faults/cable.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <iterator>
#include <string>
#include <thread>
#include <vector>

#include "transports/ib/faults/rig.hpp"

namespace keel::test {
namespace {

void run_in_guest(const std::string& command) {
  ASSERT_TRUE(is_in_guest());
  EXPECT_EQ(std::system(command.c_str()), 0) << command;
}

// A GID may come back at another index.
bool has_address(const std::string& device) {
  const std::string port = "/sys/class/infiniband/" + device + "/ports/1/";
  std::string line;
  if (!std::getline(std::ifstream(port + "state"), line) || !line.ends_with("ACTIVE")) return false;
  for (int index = 0; index < 8; ++index) {
    std::getline(std::ifstream(port + "gids/" + std::to_string(index)), line);
    if (line.find(":ffff:") != std::string::npos) return true;
  }
  return false;
}

void await_addresses(int first_nic) {
  const auto have_both = [&] {
    return has_address(device_name(first_nic)) && has_address(device_name(first_nic + 1));
  };
  const TimePoint limit = Clock::now() + wait_limit;
  while (!have_both() && Clock::now() < limit) std::this_thread::yield();
  EXPECT_TRUE(have_both());
}

void set_model_link(Outage::Kind kind, int network, bool works) {
  const std::string nic = device_name(2 * network + 1);
  if (kind == Outage::Kind::port_down) return model->set_port_up(nic, 1, works);
  model->set_network(nic, 1, works ? network : -1);
}

// In the guest, NIC number N is on vethN, and NICs 2K and 2K + 1 are the ends of network K.
std::string veth_of(int nic) { return "veth" + std::to_string(nic); }
std::string mac_of(int nic) { return "02:00:00:00:00:0" + std::to_string(nic + 1); }
std::string address_of_nic(int nic) {
  return (nic < 2 ? "192.0.2." : "198.51.100.") + std::to_string(nic % 2 + 1);
}

// Tells the other end of its network that `nic` has the Ethernet address `mac`.
void set_neighbour(int nic, const std::string& mac) {
  run_in_guest("ip neighbour replace " + address_of_nic(nic) + " lladdr " + mac + " dev " +
               veth_of(nic ^ 1));
}

// An interface that goes down forgets its neighbours.
void bring_up(int network) {
  for (const int nic : {2 * network, 2 * network + 1}) {
    run_in_guest("ip link set " + veth_of(nic) + " up");
  }
  for (const int nic : {2 * network, 2 * network + 1}) set_neighbour(nic, mac_of(nic));
}

}  // namespace

bool is_in_guest() {
  std::ifstream words("/proc/cmdline");
  const std::istream_iterator<std::string> end;
  return std::find(std::istream_iterator<std::string>(words), end, "soft_roce_guest=1") != end;
}

bool can_cut_cable() { return model != nullptr || is_in_guest(); }

Outage::Outage(Kind kind, int network) : kind_(kind), network_(network) {
  if (model != nullptr) {
    set_model_link(kind, network, false);
  } else if (kind == Kind::port_down) {
    run_in_guest("ip link set " + veth_of(2 * network + 1) + " down");
  } else {
    set_neighbour(2 * network + 1, "02:00:00:00:00:ff");
  }
}

Outage::~Outage() {
  if (model != nullptr) {
    set_model_link(kind_, network_, true);
    return;
  }
  bring_up(network_);
  await_addresses(2 * network_);
}

SecondNetwork::SecondNetwork() {
  if (model != nullptr) {
    set_usual_nics(4);
    return;
  }
  run_in_guest("ip link add veth2 address " + mac_of(2) +
               " mtu 4200 type veth peer name veth3 address " + mac_of(3) + " mtu 4200");
  for (const int nic : {2, 3}) {
    run_in_guest("ip address add " + address_of_nic(nic) + "/24 dev " + veth_of(nic));
  }
  bring_up(1);
  for (const int nic : {2, 3}) {
    run_in_guest("rdma link add " + device_name(nic) + " type rxe netdev " + veth_of(nic));
  }
  await_addresses(2);
}

SecondNetwork::~SecondNetwork() {
  if (model != nullptr) return;
  run_in_guest("rdma link delete rxe2 && rdma link delete rxe3 && ip link delete veth2");
}

void set_usual_nics(int count) {
  std::vector<verbs_model::Device> nics;
  for (int index = 0; index < count; ++index) {
    verbs_model::Device& nic = nics.emplace_back(
        verbs_model::infiniband_device(device_name(index), static_cast<std::uint8_t>(index + 1)));
    nic.atomic_cap = IBV_ATOMIC_HCA;
    nic.ports.front().network = index / 2;
  }
  model->set_devices(nics);
}

}  // namespace keel::test
