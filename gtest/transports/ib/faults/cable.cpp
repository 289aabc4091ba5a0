// Cuts and mends the link of the second NIC.
#include "transports/ib/faults/cable.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <iterator>
#include <string>
#include <thread>

#include "transports/ib/faults/rig.hpp"

namespace keel::test {
namespace {

void run_in_guest(const char* command) {
  ASSERT_TRUE(is_in_guest());
  EXPECT_EQ(std::system(command), 0) << command;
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

bool guest_is_whole() { return has_address(device_name(0)) && has_address(device_name(1)); }

}  // namespace

bool is_in_guest() {
  std::ifstream words("/proc/cmdline");
  const std::istream_iterator<std::string> end;
  return std::find(std::istream_iterator<std::string>(words), end, "soft_roce_guest=1") != end;
}

bool can_cut_cable() { return model != nullptr || is_in_guest(); }

Outage::Outage(Kind kind) {
  if (model != nullptr) {
    model->set_port_up(device_name(1), 1, false);
  } else if (kind == Kind::port_down) {
    run_in_guest("ip link set veth1 down");
  } else {
    run_in_guest("ip neighbour replace 192.0.2.2 lladdr 02:00:00:00:00:ff dev veth0");
  }
}

Outage::~Outage() {
  if (model != nullptr) {
    model->set_port_up(device_name(1), 1, true);
    return;
  }
  // An interface that goes down forgets its neighbours.
  run_in_guest(
      "ip link set veth1 up && "
      "ip neighbour replace 192.0.2.1 lladdr 02:00:00:00:00:01 dev veth1 && "
      "ip neighbour replace 192.0.2.2 lladdr 02:00:00:00:00:02 dev veth0");
  const TimePoint limit = Clock::now() + wait_limit;
  while (!guest_is_whole() && Clock::now() < limit) std::this_thread::yield();
  EXPECT_TRUE(guest_is_whole());
}

}  // namespace keel::test
