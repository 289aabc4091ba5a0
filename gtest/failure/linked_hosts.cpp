// Builds the links, connects the two roles, and watches their lanes and their traffic.
#include "failure/linked_hosts.hpp"

#include <fmt/core.h>

namespace keel::test {

using namespace std::chrono_literals;

LinkedHosts::LinkedHosts(int link_count) {
  for (int link = 0; link < link_count; ++link) {
    server.link(fmt::format("eth{}", link), middle, fmt::format("server{}", link));
    client.link(fmt::format("eth{}", link), middle, fmt::format("client{}", link));
    middle.ip(
        fmt::format("link add switch{0} up type bridge\nlink set server{0} master switch{0}\n"
                    "link set client{0} master switch{0}",
                    link));
    server.ip(fmt::format("address add 10.0.{0}.1/24 dev eth{0}", link));
    client.ip(fmt::format("address add 10.0.{0}.2/24 dev eth{0}", link));
  }
}

void LinkedHosts::run(bool by_listener, const Settings& settings, const Script& script) const {
  const Script connected = [&](Role& me) {
    // A worker whose address has never been asked for has no port of its own.
    if (by_listener) {
      Settings all = settings;
      all.push_back({"tcp_interfaces", "all"});
      me.worker = make_worker(all);
      me.worker.on_disconnect([&me](const EndpointInfo& info) { me.disconnects.push_back(info); });
      const auto welcome = [&me](const Applicant& applicant) {
        me.peer = applicant.endpoint;
        return true;
      };
      ASSERT_TRUE(me.rank == 1 || me.worker.listen("10.0.0.1:4000", welcome).ok());
      me.barrier();
      if (me.rank == 1) me.peer = me.worker.connect("10.0.0.1:4000").value();
      ASSERT_TRUE(me.rank == 0 || me.status(me.worker.connected(me.peer)) == Status::ok);
    } else {
      connect_pair(me);
    }
    me.barrier();
    ASSERT_EQ(me.info().transport, "tcp");
    script(me);
  };
  run_roles({server.role(settings, connected), client.role(settings, connected)});
}

void LinkedHosts::set_cable(int link, bool is_in) const {
  middle.ip(fmt::format("link set client{} {}", link, is_in ? "up" : "down"));
}

void LinkedHosts::set_switch(int link, bool is_up) const {
  middle.ip(fmt::format("link set switch{} {}", link, is_up ? "up" : "down"));
}

std::vector<int> active_links(Role& me) {
  std::vector<int> links;
  for (const LaneInfo& lane : me.info().lanes) {
    if (lane.state == LaneState::active)
      links.push_back(lane.remote.at(std::strlen("10.0.")) - '0');
  }
  return links;
}

void poll_until(Role& me, const std::function<bool()>& condition) {
  const TimePoint limit = me.worker.now() + wait_limit;
  while (!condition()) {
    if (!me.disconnects.empty()) throw std::runtime_error(me.disconnects.front().error.message);
    if (me.worker.now() > limit) throw std::runtime_error("the condition never came to hold");
    (void)me.worker.wait(1ms);
  }
}

Duration await_link(Role& me, int link) {
  const TimePoint start = me.worker.now();
  poll_until(me, [&] {
    const std::vector<int> links = active_links(me);
    return !links.empty() && links.front() == link;
  });
  return me.worker.now() - start;
}

void while_driving(Role& me, const std::function<void()>& action) {
  const Mailbox done;
  Child child([&] { action(), done.post(); });
  done.take(&me.worker);
  child.join();
}

SteadyTraffic::SteadyTraffic(Role& me) : me_(me), traffic_(me.worker) {
  traffic_.on_payload = [this](Endpoint /*source*/) { ++payloads_; };
  me.barrier();  // until then, the peer may be driving its worker with no handlers
  traffic_.start(me.peer);
  await_payloads(20);
  me.barrier();
}

void SteadyTraffic::await_payloads(int count) {
  poll_until(me_, [this, wanted = payloads_ + count] { return payloads_ >= wanted; });
}

void SteadyTraffic::expect_unharmed() {
  me_.barrier();
  await_payloads(200);
  EXPECT_EQ(traffic_.failure_count(), 0U);
  EXPECT_TRUE(me_.disconnects.empty());
  me_.barrier();
  me_.idle_barrier();
}

void run_isolated_in_parallel(const std::vector<NamedCheck>& checks) {
  std::list<Child> children;
  for (const auto& [name, check] : checks) {
    children.emplace_back([&own_name = name, &own_check = check] {
      SCOPED_TRACE(own_name);
      isolated(own_check);
    });
  }
  for (Child& child : children) child.join();
}

}  // namespace keel::test
