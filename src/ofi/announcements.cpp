// An announcement is the worker's short address, followed by one line of "IP:port" for each socket.
#include "ofi/announcements.hpp"

#include <algorithm>
#include <sstream>

#include "ofi/pieces.hpp"
#include "ofi/requests.hpp"

namespace keel::ofi {

void Announcements::set_own(const Name& address, const Service& service) {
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

bool Announcements::announce(Connection connection) {
  if (own_.empty()) return true;
  const Request request = worker_.send_active(connection, announcement_handler, own_, {});
  free_request(worker_, request);
  return request.status() != Status::limit_reached;
}

bool Announcements::is_local_address(std::string_view socket) {
  if (host_addresses_.empty()) host_addresses_ = host_addresses();
  return socket.starts_with("127.") || std::ranges::count(host_addresses_, host_of(socket)) > 0;
}

std::vector<Announcements::Socket> Announcements::on_announcement(const ActiveMessage& message) {
  const Connection connection = message.message.source;
  ConstBytes text = message.header;
  const std::optional<Name> address = take_head<Name>(text);
  const Result<EndpointInfo> info = worker_.info(connection);
  if (!address || check_address(*address) != Status::ok || !info) return {};
  // Over verbs, the address of the socket that has set the lane up comes before the NIC's path.
  const std::string_view remote = std::string_view(info->remote).substr(0, info->remote.find(' '));
  // Only a peer on this host can be heard while its endpoint is still connecting.
  const bool is_on_this_host = info->state == EndpointState::connecting ||
                               info->transport == "shm" || info->transport == "self" ||
                               is_local_address(remote);
  Announcement announcement{*address};
  std::istringstream lines({reinterpret_cast<const char*>(text.data()), text.size()});
  std::vector<Socket> announced;
  for (std::string socket; std::getline(lines, socket);) {
    // An address that this host has too, such as loopback, does not identify a remote sender.
    if (!is_on_this_host && is_local_address(socket)) continue;
    // A verbs connection cannot have crossed a NAT.
    const bool is_trusted =
        is_on_this_host || info->transport != "tcp" || host_of(socket) == host_of(info->remote);
    announced.push_back({socket, is_trusted});
    if (is_trusted) announcement.sockets.push_back(socket);
  }
  on_disconnect(connection);
  const std::vector<std::string>& sockets =
      by_connection_.emplace(connection, std::move(announcement)).first->second.sockets;
  for (const std::string& socket : sockets) by_socket_[socket] = connection;
  return announced;
}

void Announcements::on_disconnect(Connection connection) {
  const auto ended = by_connection_.extract(connection);
  if (ended.empty()) return;
  for (const std::string& socket : ended.mapped().sockets) {
    const auto found = by_socket_.find(socket);
    if (found != by_socket_.end() && found->second == connection) by_socket_.erase(found);
  }
}

const Name* Announcements::find(const Service& service) const {
  for (const std::string& socket : service.sockets) {
    const auto found = by_socket_.find(socket);
    if (found != by_socket_.end()) return &by_connection_.at(found->second).address;
  }
  return nullptr;
}

}  // namespace keel::ofi
