// The accepting side of setting up a lane: listen, check the peer, and wait for its memory.
#pragma once

#include <list>
#include <optional>

#include "base/non_movable.hpp"
#include "transports/listening_socket.hpp"
#include "transports/pending_limit.hpp"
#include "transports/shm/connection.hpp"
#include "transports/shm/handover.hpp"
#include "transports/transport.hpp"

namespace keel::detail::shm {

class Acceptor : NonMovable {
 public:
  Acceptor(Home& home, LaneAcceptor deliver);

  [[nodiscard]] std::optional<Error> listen(const SocketName& name);

 private:
  /// A connection whose offer has not come yet.
  struct Visitor : NonMovable {
    Visitor(Acceptor& owner, pid_t process) : acceptor(owner), pid(process) {}
    void on_ready(std::uint32_t events);
    void on_out_of_time();
    void invite();

    Acceptor& acceptor;
    Descriptor socket;
    pid_t pid;
    bool is_invited = false;
    std::list<Visitor>::iterator place;
    PendingSlot slot{PendingStage::shm_offer};
    Watch watch;
    Timer deadline;
  };

  void on_connection(Descriptor socket);
  void make_room();
  void await_offer(Descriptor socket, pid_t pid, bool has_knocked);
  void dismiss(Visitor& visitor, ReceivedOffer offer);
  void answer(Descriptor socket, pid_t pid, ReceivedOffer offer);
  [[nodiscard]] std::optional<Notice> open_lane(Descriptor& socket, pid_t pid, ReceivedOffer offer);
  void refuse(const Descriptor& socket, Notice reason);

  Home& home_;
  LaneAcceptor deliver_;
  std::list<Visitor> visitors_;  // oldest first
  ListeningSocket listener_;
};

}  // namespace keel::detail::shm
