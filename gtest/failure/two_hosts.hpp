// Two hosts, which are network namespaces joined by a switch that can go silent.
#pragma once

#include <list>

#include "failure/namespaces.hpp"

namespace keel::test {

inline constexpr std::chrono::seconds short_peer_timeout{3};
inline const Settings impatient{{"peer_timeout", "3s"}};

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
      pair_up(me);
      ASSERT_EQ(me.info().transport, "tcp");
      me.idle_barrier();
      script(me);
    };
    run_casts({first.cast(settings, connected), second.cast(settings, connected)});
  }

  // Both hosts keep their carrier and get no error: packets just vanish.
  void cut() const { middle.ip("link set switch down"); }

  Host first;
  Host second;
  Host middle;
};

/// Runs each of `trials` with hosts of its own, all at once, since they spend their time waiting.
inline void side_by_side(
    const std::vector<std::pair<std::string, std::function<void(const TwoHosts&)>>>& trials) {
  std::list<Child> children;
  for (const auto& trial : trials) {
    children.emplace_back([&] {
      SCOPED_TRACE(trial.first);
      isolated([&] { trial.second(TwoHosts()); });
    });
  }
  for (Child& child : children) child.join();
}

}  // namespace keel::test
