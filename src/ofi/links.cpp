// A listener serves only to learn a worker's address, so that all traffic between two endpoints
// shares one connection and has one source.
#include "ofi/links.hpp"

#include <utility>

#include "ofi/provider.hpp"

namespace keel::ofi {

void Links::add(fi_addr_t address, const Name& name) {
  if (address >= links_.size()) links_.resize(address + 1);
  links_[address] = {.host_port = host_port_of(name)};
  if (links_[address].host_port.empty()) insert(address, name);
}

Status Links::insert(fi_addr_t address, ConstBytes name) {
  const Result<Peer> peer = worker_.insert(name);
  if (!peer) return peer.status();
  const auto index = static_cast<std::size_t>(peer.value());
  if (index >= sources_.size()) sources_.resize(index + 1);
  sources_[index].address = address;
  links_[address].peer = peer.value();
  return Status::ok;
}

Connection Links::remove(fi_addr_t address) {
  Link link = std::exchange(links_[address], {});
  if (link.peer == Peer::none) return end_inquiry(link, Status::ok), Connection::none;
  sources_[static_cast<std::size_t>(link.peer)] = {.was_removed = true};
  const Result<EndpointInfo> info = worker_.info(link.peer);
  const Connection connection = info ? info->endpoint : Connection::none;
  if (connection != Connection::none && info->error.status == Status::ok) {
    removed_.insert(connection);
  }
  worker_.remove(link.peer);
  return connection;
}

fi_addr_t Links::look_up(Connection connection) {
  const Result<EndpointInfo> info = worker_.info(connection);
  if (!info || info->peer == Peer::none) return FI_ADDR_NOTAVAIL;
  Source& source = sources_[static_cast<std::size_t>(info->peer)];
  source.verified = connection;
  return source.address;
}

int Links::seek(fi_addr_t address) {
  if (address >= links_.size() || links_[address].host_port.empty()) return -FI_EINVAL;
  Link& link = links_[address];
  if (link.failure != Status::ok) return -error_number(std::exchange(link.failure, Status::ok));
  if (link.connection == Connection::none) {
    const Result<Connection> connection = worker_.connect(std::string_view(link.host_port));
    if (!connection) return refuse(connection.error());
    link.connection = connection.value();
    abandon(worker_, worker_.send_active(link.connection, ask_name_handler, {}, {}));
  }
  return -FI_EAGAIN;
}

Connection Links::connection_of(fi_addr_t address) {
  Link& link = links_[address];
  if (link.connection == Connection::none) {
    if (const Result<EndpointInfo> info = worker_.info(link.peer)) link.connection = info->endpoint;
  }
  return link.connection;
}

std::set<Connection> Links::open_connections() {
  std::set<Connection> open;
  const auto add_if_open = [&](Target target) {
    const Result<EndpointInfo> info = worker_.info(target);
    if (info && info->state == EndpointState::open) open.insert(info->endpoint);
  };
  for (const Link& link : links_) {
    if (link.peer != Peer::none) add_if_open(link.peer);
  }
  for (const Connection connection : removed_) add_if_open(connection);
  return open;
}

std::vector<Request> Links::close_all() {
  std::vector<Request> closes;
  for (const Link& link : links_) {
    if (link.peer == Peer::none) continue;
    if (const Request close = worker_.close(link.peer); close.pending()) closes.push_back(close);
  }
  for (const Connection connection : removed_) {
    if (const Request close = worker_.close(connection); close.pending()) closes.push_back(close);
  }
  return closes;
}

void Links::end_inquiry(Link& link, Status outcome) {
  link.failure = outcome;
  const Connection connection = std::exchange(link.connection, Connection::none);
  if (connection != Connection::none) abandon(worker_, worker_.close(connection));
}

void Links::on_name(const ActiveMessage& message) {
  for (fi_addr_t address = 0; address < links_.size(); ++address) {
    Link& link = links_[address];
    if (link.peer != Peer::none || link.connection != message.message.source) continue;
    return end_inquiry(link, insert(address, message.header));
  }
}

void Links::on_disconnect(const EndpointInfo& ended) {
  removed_.erase(ended.endpoint);
  for (Link& link : links_) {
    if (link.connection != ended.endpoint) continue;
    if (link.peer == Peer::none) end_inquiry(link, ended.error.status);
    link.connection = Connection::none;
  }
}

}  // namespace keel::ofi
