// Binds a link that is a service to the worker which has that service now.
//
// A listener serves only to learn the worker's address, so that all traffic between two endpoints
// shares one connection and has one source.
#include <algorithm>
#include <utility>

#include "ofi/endpoint.hpp"
#include "ofi/links.hpp"
#include "ofi/requests.hpp"

namespace keel::ofi {

void Links::add_service(fi_addr_t address, std::shared_ptr<const Service> service) {
  Link& link = links_[address];
  link = {.state = State::idle,
          .service = std::make_unique<ServiceLink>(ServiceLink{std::move(service)})};
  for (const std::string& socket : link.service->where->sockets)
    by_socket_.emplace(socket, address);
  bind_if_announced(address);
}

void Links::remove_service(fi_addr_t address, const Link& removed) {
  ServiceLink& service = *removed.service;
  for (const std::string& socket : service.where->sockets) by_socket_.erase({socket, address});
  for (Predecessor& predecessor : service.predecessors) {
    forget_peer(predecessor.peer);
    replace(predecessor.connection, Connection::none, address);
  }
  if (removed.state == State::resolving) endpoint_.abort_connection(service.resolver);
  replace(service.resolver, Connection::none, address);
  for (ReceiveQueue* queue : endpoint_.receive_queues()) queue->abort_unresolved(address);
}

std::optional<Error> Links::resolve(fi_addr_t address) {
  Link& link = links_[address];
  const Result<Connection> resolver =
      worker_.connect(std::string_view(link.service->where->host_port));
  if (!resolver) return resolver.error();
  replace(link.service->resolver, *resolver, address);
  link.state = State::resolving;
  const Request request = worker_.send_active(*resolver, address_request_handler, {}, {});
  if (is_refused(request)) endpoint_.abort_connection(*resolver);
  free_request(worker_, request);
  return std::nullopt;
}

void Links::on_address_reply(const ActiveMessage& message) {
  for_each_link(message.message.source, [&](fi_addr_t address, const Link& link) {
    if (link.state == State::resolving) bind(address, message.header);
  });
}

// An untrusted announcement may still be true, so a link with no worker resolves its service.
void Links::on_announcement(const ActiveMessage& message) {
  for (const auto& [socket, is_trusted] : announcements_.on_announcement(message)) {
    for (auto next = by_socket_.lower_bound({socket, 0});
         next != by_socket_.end() && next->first == socket; ++next) {
      if (is_trusted) {
        bind(next->second, message.header.first(sizeof(Name)));
      } else {
        bring_up(next->second);
      }
    }
  }
}

void Links::bind_if_announced(fi_addr_t address) {
  const Name* known = announcements_.find(*links_[address].service->where);
  if (known != nullptr) bind(address, *known);
}

// A link that has failed connects only once it has reported that. A resolving one connects while
// its resolver is open, so that the worker tries the service's own port first.
void Links::bind(fi_addr_t address, ConstBytes worker_address) {
  Link& link = links_[address];
  const Connection resolver =
      link.state == State::resolving ? link.service->resolver : Connection::none;
  if (!replace_worker(address, worker_address)) return endpoint_.abort_connection(resolver);
  // The failure of a resolver has lost nothing, and is now out of date.
  if (link.state == State::failed && link.current() != link.connection) link.state = State::idle;
  if (link.state == State::idle || link.state == State::resolving) {
    if (connect(address)) return endpoint_.abort_connection(resolver);
    endpoint_.transmitter.redirect(resolver, link.connection);
    replace(link.service->resolver, Connection::none, address);
  }
  forget_drained_predecessors(address);
}

// Makes that worker the link's peer, unless it is already. False if the address is refused.
bool Links::replace_worker(fi_addr_t address, ConstBytes worker_address) {
  Link& link = links_[address];
  const Result<Address> present = worker_.lookup(link.peer);
  if (present && std::ranges::equal(*present, worker_address)) return true;
  std::vector<Predecessor>& predecessors = link.service->predecessors;
  predecessors.reserve(predecessors.size() + 1);
  const Result<Peer> peer = sources_.insert(address, worker_address);
  if (!peer) return false;
  // The earlier worker is gone, though its connection has yet to show that.
  if (link.state == State::connecting || link.state == State::open) end(link, Status::peer_failed);
  if (link.peer != Peer::none) {
    predecessors.push_back({link.peer, std::exchange(link.connection, Connection::none)});
  }
  link.peer = *peer;
  return true;
}

void Links::forget_drained_predecessors(fi_addr_t address) {
  std::erase_if(links_[address].service->predecessors, [&](Predecessor predecessor) {
    const auto found = worker_.probe({.mask = 0, .source = predecessor.peer});
    if (found && found.value()) return false;
    forget_peer(predecessor.peer);
    if (predecessor.connection != links_[address].connection) {
      replace(predecessor.connection, Connection::none, address);
    }
    return true;
  });
}

// Messages from the service's earlier workers match first. A service that was never reached may
// start later, so its receives wait. Receives for one that has gone get the resolver's error.
bool Links::find_source(fi_addr_t address, Match& match) {
  const Link& link = links_[address];
  const auto has_match = [&](Peer peer) {
    match.source = peer;
    const Result<std::optional<Envelope>> found = worker_.probe(match);
    return found && found.value();
  };
  if (link.service) {
    forget_drained_predecessors(address);
    if (std::ranges::any_of(link.service->predecessors, has_match, &Predecessor::peer)) return true;
  }
  match.source = link.peer;
  if (link.peer == Peer::none) return false;
  if (link.current() == link.connection || has_match(link.peer)) return true;
  match.source = link.current();
  return link.state != State::resolving;
}

}  // namespace keel::ofi
