// Listens to rtnetlink. Its messages are not parsed: after any of them, the host is described anew.
#include "transports/tcp/link_watch.hpp"

#include <linux/netlink.h>
#include <linux/rtnetlink.h>
#include <sys/socket.h>

#include "base/error.hpp"

namespace keel::detail::tcp {

void LinkWatch::add(Listener& listener) noexcept {
  move_to(listeners_, listener);
  if (socket_) return;
  socket_ = Descriptor::open(
      [] { return socket(AF_NETLINK, SOCK_RAW | SOCK_NONBLOCK | SOCK_CLOEXEC, NETLINK_ROUTE); });
  sockaddr_nl groups{};
  groups.nl_family = AF_NETLINK;
  groups.nl_groups = RTMGRP_LINK | RTMGRP_IPV4_IFADDR | RTMGRP_IPV6_IFADDR;
  if (!socket_ || bind(socket_.get(), reinterpret_cast<sockaddr*>(&groups), sizeof groups) != 0 ||
      watch_.start<&LinkWatch::on_ready>(reactor_, socket_.get(), EPOLLIN, *this)) {
    socket_.reset();
  }
}

void LinkWatch::on_ready(std::uint32_t /*events*/) {
  constexpr int most_reads = 1024;
  reactor_.overlook_event();
  for (int reads = 0; reads < most_reads; ++reads) {
    if (recv(socket_.get(), nullptr, 0, MSG_TRUNC) < 0 && errno == EAGAIN) break;
  }
  if (listeners_.empty()) return;
  const Result<Host> host = or_out_of_memory(describe_host);
  if (!host) return;  // the lanes then notice by themselves, a little later
  // A listener may close any lane.
  List<Listener> due;
  due.swap(listeners_);
  while (!due.empty()) {
    Listener& listener = due.front();
    move_to(listeners_, listener);
    listener.on_links_changed(host.value());
  }
}

}  // namespace keel::detail::tcp
