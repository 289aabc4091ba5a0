// Two hosts, which are network namespaces joined by a switch that can drop all packets.
#pragma once

#include <list>

#include "failure/namespaces.hpp"

namespace keel::test {

inline constexpr std::chrono::seconds short_peer_timeout{3};
inline const Settings with_short_timeout{{"peer_timeout", "3s"}};

struct TwoHosts {
  TwoHosts() {
    first.link("eth0", middle, "port0");
    second.link("eth0", middle, "port1");
    middle.ip(
        "link add switch up type bridge\n"
        "link set port0 master switch\n"
        "link set port1 master switch");
    first.ip("address add 10.0.0.1/24 dev eth0");
    second.ip("address add 10.0.0.2/24 dev eth0");
  }

  void run_both(const Settings& settings, const Script& script) const {
    const Script connected = [&](Role& me) {
      connect_pair(me);
      ASSERT_EQ(me.info().transport, "tcp");
      me.idle_barrier();
      script(me);
    };
    run_roles({first.role(settings, connected), second.role(settings, connected)});
  }

  // Both hosts keep their carrier and get no error: packets just vanish.
  void cut() const { middle.ip("link set switch down"); }

  Host first;
  Host second;
  Host middle;
};

/// Runs each of `checks` with hosts of its own, all at once, since they spend their time waiting.
inline void run_in_parallel(
    const std::vector<std::pair<std::string, std::function<void(const TwoHosts&)>>>& checks) {
  std::list<Child> children;
  for (const auto& check : checks) {
    children.emplace_back([&] {
      SCOPED_TRACE(check.first);
      isolated([&] { check.second(TwoHosts()); });
    });
  }
  for (Child& child : children) child.join();
}

}  // namespace keel::test
