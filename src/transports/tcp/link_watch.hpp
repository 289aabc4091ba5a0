// Tells lanes at once when the link under them loses its carrier or its address, and when it is
// back.
#pragma once

#include <cstdint>

#include "transports/reactor.hpp"
#include "transports/tcp/host.hpp"

namespace keel::detail::tcp {

class LinkWatch : NonMovable {
 public:
  class Listener : public ListHook<Listener> {
   public:
    /// Some link of this host has changed. It is called from `Reactor::poll`, and does not throw.
    virtual void on_links_changed(const Host& host) = 0;

   protected:
    ~Listener() = default;
  };

  explicit LinkWatch(Reactor& reactor) noexcept : reactor_(reactor) {}

  /// The first call opens a netlink socket. If the system forbids that, no listener is ever called.
  void add(Listener& listener) noexcept;

 private:
  void on_ready(std::uint32_t events);

  Reactor& reactor_;
  List<Listener> listeners_;
  Descriptor socket_;
  Watch watch_;
};

}  // namespace keel::detail::tcp
