// Two InfiniBand ports meet in a partition that lets them talk, wherever their tables have it.
#include "transports/ib/choice/rig.hpp"

namespace keel::test {
namespace {

using Pkeys = std::vector<std::uint16_t>;

Host member_of(std::uint8_t number, const Pkeys& pkeys, const std::string& setting = "auto") {
  const auto change = [&](verbs_model::Device& device) { device.ports[0].pkeys = pkeys; };
  return with(infiniband_host(number, change), {{"ib_pkey", setting}});
}

class IbPartition : public OnModel {
 protected:
  static void expect_partition(const Host& one, const Host& other, int partition) {
    for (const bool is_reversed : {false, true}) {
      Side client(is_reversed ? other : one);
      Side server(is_reversed ? one : other);
      expect_talk(client, server, connect(client, server), "ib");
      EXPECT_EQ(model().statistics().last_path.pkey & 0x7fff, partition);
    }
  }

  static void expect_refusal(const Host& near, const Host& far, std::string_view reason) {
    Side client(near);
    Side server(far);
    const EndpointInfo endpoint = connect(client, server);
    expect_talk(client, server, endpoint, "tcp");
    EXPECT_TRUE(says(endpoint.transport_reason, reason));
  }
};

TEST_F(IbPartition, AFullMembershipThatBothShareIsChosen) {
  expect_partition(member_of(1, {0x7fff, 0, 0x8001, 0x8005}), member_of(2, {0x7fff, 0x8005}), 5);
  expect_partition(member_of(1, {0xffff, 0x0005, 0x8005}), member_of(2, {0x7fff, 0x8005}), 5);
}

TEST_F(IbPartition, ALimitedMemberReachesOnlyAFullOne) {
  expect_partition(member_of(1, {0x0003}), member_of(2, {0xffff, 0x8003}), 3);
  expect_refusal(member_of(1, {0x7fff}), member_of(2, {0x7fff, 0x8003}), "share no partition");
}

TEST_F(IbPartition, TheSettingChoosesWithOrWithoutTheMembershipBit) {
  const Pkeys both{0xffff, 0x8007};
  for (const std::string setting : {"0x7", "0x8007"}) {
    expect_partition(member_of(1, both, setting), member_of(2, both), 7);
  }
  expect_refusal(member_of(1, both, "0x9"), member_of(2, both),
                 "not in the partition 0x0009 (the setting ib_pkey), but has 0xffff 0x8007");
  expect_refusal(member_of(1, both, "0x7"), member_of(2, both, "0xffff"), "setting ib_pkey");
}

TEST_F(IbPartition, RoceHasNoneToChoose) {
  Side client(with(roce_host(1), {{"ib_pkey", "0x7"}}));
  Side server(roce_host(2));
  expect_talk(client, server, connect(client, server), "ib");
}

TEST_F(IbPartition, ATableThatChangesIsReadAgain) {
  Side client({.settings = {{"ib_devices", "model0"}}});
  Side server({.settings = {{"ib_devices", "model1"}}});
  const EndpointInfo first = connect(client, server, Way::listener);
  expect_talk(client, server, first, "ib");
  for (const char* device : {"model0", "model1"}) model().set_pkeys(device, 1, {0x7fff, 0x8002});
  expect_talk(client, server, connect(client, server, Way::listener), "ib");
  EXPECT_EQ(model().statistics().last_path.pkey, 0x8002);
}

}  // namespace
}  // namespace keel::test
