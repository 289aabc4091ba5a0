// A server's host and a client's, with several links between them, and two roles on those hosts.
#pragma once

#include <list>

#include "failure/namespaces.hpp"
#include "failure/traffic.hpp"

namespace keel::test {

/// Link N is the subnet 10.0.N.0/24 on the interfaces ethN, through a switch of its own. The server
/// has the address 1 on each, and the client 2.
class LinkedHosts {
 public:
  explicit LinkedHosts(int link_count);

  /// Rank 0 runs on the server's host, and rank 1 connects to it on link 0: through a listener, or
  /// else by address. Each role's `peer` is set.
  void run(bool by_listener, const Settings& settings, const Script& script) const;

  /// Takes the cable out at the client's host, which then has no carrier; or puts it back.
  void set_cable(int link, bool is_in) const;
  /// Both hosts keep their carrier and get no error: packets just vanish.
  void set_switch(int link, bool is_up) const;

  Host server;
  Host client;
  Host middle;
};

/// The links of the endpoint's active lanes, the primary one first.
[[nodiscard]] std::vector<int> active_links(Role& me);
/// Drives the worker until its primary lane is on `link`, and returns how long that took.
Duration await_link(Role& me, int link);
/// Drives the worker until `condition` holds, which may depend on more than the worker's events.
void poll_until(Role& me, const std::function<bool()>& condition);
/// Runs `action` in a child, and drives the worker meanwhile.
void while_driving(Role& me, const std::function<void()>& action);

/// Mixed, checked traffic with the role's peer, of which no operation may fail.
class SteadyTraffic {
 public:
  explicit SteadyTraffic(Role& me);

  /// Drives the worker until that many more payloads have arrived.
  void await_payloads(int count);
  /// Both roles call it. It checks that the traffic still flows, and that nothing has failed.
  void expect_unharmed();

 private:
  Role& me_;
  int payloads_ = 0;
  Traffic traffic_;
};

using NamedCheck = std::pair<std::string, std::function<void()>>;
/// Runs each check in a network of its own, all at once, since they spend their time waiting.
void run_isolated_in_parallel(const std::vector<NamedCheck>& checks);

}  // namespace keel::test
