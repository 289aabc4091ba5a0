// The accepting side of wireup: it listens, checks the peer, and waits for the memory file.
#pragma once

#include <list>
#include <optional>

#include "transports/listening_socket.hpp"
#include "transports/pending_limit.hpp"
#include "transports/shm/connection.hpp"
#include "transports/shm/wireup.hpp"
#include "transports/transport.hpp"
#include "util/non_movable.hpp"

namespace keel::detail::shm {

class Acceptor : NonMovable {
 public:
  Acceptor(Interface& iface, LaneAcceptor deliver);

  [[nodiscard]] std::optional<Error> listen(const SocketName& name);

 private:
  /// A connection whose memory file has not arrived yet.
  struct PendingConnection : NonMovable {
    PendingConnection(Acceptor& owner, pid_t process) : acceptor(owner), pid(process) {}
    void on_ready(std::uint32_t events);
    void on_timeout();
    void request_file();

    Acceptor& acceptor;
    Descriptor socket;
    pid_t pid;
    bool has_requested_file = false;
    std::list<PendingConnection>::iterator position;
    PendingSlot slot{PendingStage::shm_offer};
    Watch watch;
    Timer deadline;
  };

  void on_connection(Descriptor socket);
  void make_room();
  void await_offer(Descriptor socket, pid_t pid, bool has_empty_offer);
  void conclude(PendingConnection& pending, ReceivedOffer offer);
  void accept_or_refuse(Descriptor socket, pid_t pid, ReceivedOffer offer);
  [[nodiscard]] std::optional<Notice> open_lane(Descriptor& socket, pid_t pid, ReceivedOffer offer);
  void refuse(const Descriptor& socket, Notice reason);

  Interface& iface_;
  LaneAcceptor deliver_;
  std::list<PendingConnection> pending_;  // oldest first
  ListeningSocket listener_;
};

}  // namespace keel::detail::shm
