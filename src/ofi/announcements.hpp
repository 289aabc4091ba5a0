// Tells an endpoint which worker listens at a node and service, without a connection to that port.
//
// An endpoint with a service announces it on each connection, before its first message. A receiver
// that has inserted that service then knows the message's source, also after a restart.
#pragma once

#include <string>
#include <unordered_map>
#include <vector>

#include "ofi/name.hpp"
#include "ofi/service.hpp"
#include "ofi/wire.hpp"

namespace keel::ofi {

class Announcements {
 public:
  explicit Announcements(Worker& worker) : worker_(worker) {}

  /// This endpoint, whose worker has `address`, listens at `service`.
  void set_own(const Name& address, const Service& service);
  /// Does nothing if this endpoint has no service. False if memory has run out.
  bool announce(Connection connection);

  /// A socket at which the sender says that it listens. Another network may use the same addresses,
  /// so a remote sender is trusted only for the IP address that it has connected from.
  struct Socket {
    std::string socket;
    bool is_trusted;
  };
  /// Records the sockets that are trusted, and returns all that were announced.
  std::vector<Socket> on_announcement(const ActiveMessage& message);
  void on_disconnect(Connection connection);

  /// The address of the connected worker that has announced `service` most recently, or null.
  [[nodiscard]] const Name* find(const Service& service) const;

 private:
  struct Announcement {
    Name address;
    std::vector<std::string> sockets;
  };

  [[nodiscard]] bool is_local_address(std::string_view socket);

  Worker& worker_;
  std::vector<std::byte> own_;  // the header of this endpoint's announcement
  std::vector<std::string> host_addresses_;
  std::unordered_map<Connection, Announcement> by_connection_;
  std::unordered_map<std::string, Connection> by_socket_;
};

}  // namespace keel::ofi
