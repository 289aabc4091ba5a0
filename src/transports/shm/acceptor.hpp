// The accepting side of setting up a lane: listen, check the peer, and wait for its memory.
#pragma once

#include <list>
#include <optional>

#include "base/pinned.hpp"
#include "transports/listening_socket.hpp"
#include "transports/shm/connection.hpp"
#include "transports/shm/handover.hpp"
#include "transports/transport.hpp"

namespace keel::detail::shm {

class Acceptor : Pinned {
 public:
  Acceptor(Home& home, LaneAcceptor deliver);

  [[nodiscard]] std::optional<Error> listen(const SocketName& name);

 private:
  /// A connection whose offer has not come yet.
  struct Visitor {
    Visitor(Acceptor& owner, Descriptor connection, pid_t process);
    void on_ready(std::uint32_t events);
    void on_out_of_time();

    Acceptor& acceptor;
    Descriptor socket;
    pid_t pid;
    std::list<Visitor>::iterator place;
    Watch watch;
    Timer deadline;
  };

  void on_connection(Descriptor socket);
  void dismiss(Visitor& visitor, ReceivedOffer offer);
  void answer(Descriptor socket, pid_t pid, ReceivedOffer offer);
  void refuse(const Descriptor& socket, Notice reason);

  Home& home_;
  LaneAcceptor deliver_;
  std::list<Visitor> visitors_;  // oldest first
  ListeningSocket listener_;
};

}  // namespace keel::detail::shm
