// A network that fails is noticed in time, and a peer that is only quiet is left alone. Most of
// these tests turn reconnect off, since the endpoints would otherwise fail over to TCP.
#include <algorithm>
#include <optional>

#include "transports/ib/faults/cable.hpp"
#include "transports/ib/faults/flow.hpp"

namespace keel::test {
namespace {

constexpr Duration least_timeout = 3s;
const Settings impatient{{"peer_timeout", "3s"}, no_reconnect};

class IbOutage : public IbRig {
 protected:
  // Each path has a link to itself, so that none of them learns of the outage from another.
  void cut_every_path(Outage::Kind kind) {
    std::vector<Link> links{connect_new_sides(impatient)};
    while (links.size() < all_paths.size()) {
      links.push_back(connect(*links[0].near.side, *links[0].far.side));
    }
    std::vector<Flow> flows;
    reach_mid_transfer(*this, links[0], [&] {
      for (const Path path : all_paths)
        flows.emplace_back(links[flows.size()], path, 4 * long_bytes);
    });
    {
      const Outage outage(kind);
      const TimePoint start = Clock::now();
      if (model != nullptr) model->resume();
      drive_until([&] { return std::ranges::all_of(links, &Link::has_failed); });
      expect_in_time(start);
      EXPECT_FALSE(std::ranges::all_of(flows, &Flow::has_succeeded));
      for (std::size_t index = 0; index < links.size(); ++index) {
        expect_failure(*this, links[index], {&flows[index], 1});
      }
    }
    links.push_back(connect(*links[0].near.side, *links[0].far.side));
    expect_working(*this, links.back());
    for (const Flow& flow : flows) flow.expect_untouched();
    for (const Link& link : links) release(link);
    expect_rest();
  }

  // The margin is for a loaded machine.
  static void expect_in_time(TimePoint start) {
    const std::chrono::duration<double> taken = Clock::now() - start;
    std::printf("noticed after %.2f s\n", taken.count());
    EXPECT_LT(taken, least_timeout + 2s);
  }
};

TEST_F(IbOutage, APortThatGoesDownEndsEveryTransfer) {
  KEEL_SKIP_UNLESS_CABLE_CAN_BE_CUT();
  if (model != nullptr) model->set_behaviour({.retry_time = 20ms});
  cut_every_path(Outage::Kind::port_down);
}

TEST_F(IbOutage, SilenceEndsEveryTransfer) {
  KEEL_SKIP_UNLESS_CABLE_CAN_BE_CUT();
  if (model != nullptr) model->set_behaviour({.retry_time = {}});
  cut_every_path(Outage::Kind::packets_lost);
}

TEST_F(IbOutage, AShortOneIsSurvived) {
  KEEL_SKIP_UNLESS_CABLE_CAN_BE_CUT();
  if (model != nullptr) model->set_behaviour({.retry_time = 10s});
  const Link link = connect_new_sides({no_reconnect});
  std::vector<Flow> flows;
  reach_mid_transfer(*this, link, [&] { flows = start_flows(link, long_bytes); });
  {
    const Outage outage(Outage::Kind::packets_lost);
    if (model != nullptr) model->resume();
    drive_for(200ms);
    EXPECT_FALSE(std::ranges::all_of(flows, &Flow::is_over));
  }
  await_flows(*this, flows);
  for (const Flow& flow : flows) flow.expect_truth();
}

TEST_F(IbOutage, ASleepingWorkerNoticesThatAnIdlePeerIsCutOff) {
  KEEL_SKIP_UNLESS_CABLE_CAN_BE_CUT();
  if (model != nullptr) model->set_behaviour({.retry_time = {}});
  const auto [near, far] = connect_new_sides(impatient);
  const Outage outage(Outage::Kind::packets_lost);
  const TimePoint start = Clock::now();
  EXPECT_EQ(near->wait(near->receive({.source = near.endpoint}, {}), wait_limit).status,
            Status::peer_failed);
  expect_in_time(start);
  EXPECT_TRUE(is_error(near.info().error, Status::peer_failed, "cut off"));
}

TEST_F(IbOutage, APeerThatIsNotDrivenIsNotAccusedAndProbesEndNoWait) {
  const Link idle = connect_new_sides({{"peer_timeout", "3s"}});
  const Link full = connect(*idle.near.side, *idle.far.side);
  Worker& worker = idle.near.side->worker;
  constexpr Tag count = 300;
  for (Tag tag = 0; tag < count; ++tag)
    full.near.side->watch(worker.send(full.near.endpoint, tag, {}));
  const Flow offered(full, Path::read, large_bytes);
  // What follows a denial waits for the peer's program, which has to renew a QP.
  const RemoteKey stale = full.far.side->stale_key(full.far.side->keep(blank(8)));
  full.near.side->watch(worker.get(full.near.endpoint, stale, 0, full.near.side->keep(blank(8))));
  const Flow behind(full, Path::get, kib);
  while (worker.wait(least_timeout / 3) == Status::ok) continue;

  const std::uint64_t before = model != nullptr ? model->statistics().requests_posted : 0;
  EXPECT_EQ(worker.wait(least_timeout), Status::timed_out);
  EXPECT_TRUE(model == nullptr || model->statistics().requests_posted > before);
  // Nor does the peer time out because it has not called `progress` itself.
  await_flows(*this, std::array{offered, behind});
  offered.expect_truth();
  behind.expect_truth();
  expect_working(*this, idle);
}

}  // namespace
}  // namespace keel::test
