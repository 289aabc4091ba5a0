// An introduction is the worker's short address, and then its sockets as lines of text.
#include "ofi/introductions.hpp"

#include <algorithm>
#include <sstream>

#include "ofi/pieces.hpp"
#include "ofi/requests.hpp"

namespace keel::ofi {

void Introductions::set_own(const Name& address, const Service& service) {
  std::vector<std::string> sockets = service.sockets;
  if (sockets.empty()) {
    sockets = host_addresses();
    for (std::string& each : sockets) each += service.port_suffix();
  }
  start_header(own_, address);
  for (const std::string& each : sockets) {
    if (own_.size() + each.size() < max_active_header_bytes)
      append(own_, std::as_bytes(std::span<const char>(each + '\n')));
  }
}

bool Introductions::introduce(Connection connection) {
  if (own_.empty()) return true;
  const Request request = worker_.send_active(connection, introduction_handler, own_, {});
  abandon(worker_, request);
  return request.status() != Status::limit_reached;
}

bool Introductions::is_local_address(std::string_view socket) {
  if (host_addresses_.empty()) host_addresses_ = host_addresses();
  return socket.starts_with("127.") || std::ranges::count(host_addresses_, host_of(socket)) > 0;
}

std::vector<Introductions::Claim> Introductions::on_introduction(const ActiveMessage& message) {
  const Connection connection = message.message.source;
  ConstBytes text = message.header;
  const std::optional<Name> address = take_head<Name>(text);
  const Result<EndpointInfo> info = worker_.info(connection);
  if (!address || check_address(*address) != Status::ok || !info) return {};
  const bool is_on_this_host = info->transport == "shm" || info->transport == "self" ||
                               (info->transport == "tcp" && is_local_address(info->remote));
  Introduced introduced{*address};
  std::istringstream lines({reinterpret_cast<const char*>(text.data()), text.size()});
  std::vector<Claim> claims;
  for (std::string socket; std::getline(lines, socket);) {
    // Loopback, or a bridge that every host has, means another place on another host.
    if (!is_on_this_host && is_local_address(socket)) continue;
    // Verbs tell no IP address, and cross no NAT.
    const bool is_believed =
        is_on_this_host || info->transport != "tcp" || host_of(socket) == host_of(info->remote);
    claims.push_back({socket, is_believed});
    if (is_believed) introduced.sockets.push_back(socket);
  }
  on_disconnect(connection);
  const std::vector<std::string>& sockets =
      by_connection_.emplace(connection, std::move(introduced)).first->second.sockets;
  for (const std::string& socket : sockets) by_socket_[socket] = connection;
  return claims;
}

void Introductions::on_disconnect(Connection connection) {
  const auto ended = by_connection_.extract(connection);
  if (ended.empty()) return;
  for (const std::string& socket : ended.mapped().sockets) {
    const auto found = by_socket_.find(socket);
    if (found != by_socket_.end() && found->second == connection) by_socket_.erase(found);
  }
}

const Name* Introductions::find(const Service& service) const {
  for (const std::string& socket : service.sockets) {
    const auto found = by_socket_.find(socket);
    if (found != by_socket_.end()) return &by_connection_.at(found->second).address;
  }
  return nullptr;
}

}  // namespace keel::ofi
