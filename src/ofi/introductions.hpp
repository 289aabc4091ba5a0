// How an endpoint learns which worker has a node and service, without asking there.
//
// An endpoint with a service introduces itself on each connection, before its first message. So a
// receiver that has inserted that service knows the message's source, also after a restart.
#pragma once

#include <string>
#include <unordered_map>
#include <vector>

#include "ofi/name.hpp"
#include "ofi/service.hpp"
#include "ofi/wire.hpp"

namespace keel::ofi {

class Introductions {
 public:
  explicit Introductions(Worker& worker) : worker_(worker) {}

  /// This endpoint, whose worker has `address`, listens at `service`.
  void set_own(const Name& address, const Service& service);
  /// Does nothing if this endpoint has no service. False if memory has run out.
  bool introduce(Connection connection);

  /// That the sender of an introduction listens at `socket`. Another network may have the same
  /// addresses, so a claim from another host is believed only for the address that it has come
  /// from.
  struct Claim {
    std::string socket;
    bool is_believed;
  };
  /// Records the claims that are believed, and returns all.
  std::vector<Claim> on_introduction(const ActiveMessage& message);
  void on_disconnect(Connection connection);

  /// The address of the connected worker that has last claimed to be at `service`, or null.
  [[nodiscard]] const Name* find(const Service& service) const;

 private:
  struct Introduced {
    Name address;
    std::vector<std::string> sockets;
  };

  [[nodiscard]] bool is_local_address(std::string_view socket);

  Worker& worker_;
  std::vector<std::byte> own_;  // the header of this endpoint's introduction
  std::vector<std::string> host_addresses_;
  std::unordered_map<Connection, Introduced> by_connection_;
  std::unordered_map<std::string, Connection> by_socket_;
};

}  // namespace keel::ofi
