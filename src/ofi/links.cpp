// A listener serves only to learn a worker's address, so that all traffic between two endpoints
// shares one connection and has one source.
#include "ofi/links.hpp"

#include <utility>

#include "ofi/endpoint.hpp"
#include "ofi/requests.hpp"

namespace keel::ofi {
namespace {

// After this the peer is taken to be computing, which must not hold its senders up.
constexpr std::chrono::seconds longest_inject_refusal{1};

}  // namespace

void Links::add(fi_addr_t address, const Name& name, std::shared_ptr<const Service> service) {
  if (address >= links_.size()) links_.resize(address + 1);
  Link& link = links_[address];
  if (!service) {
    const Result<Peer> peer = insert(address, name);
    if (!peer) throw std::bad_alloc();  // the name has been checked
    link = {.state = State::unconnected, .peer = peer.value()};
    return;
  }
  link = {.state = State::unconnected,
          .service = std::make_unique<ServiceLink>(ServiceLink{std::move(service)})};
  for (const std::string& socket : link.service->where->sockets)
    by_socket_.emplace(socket, address);
  bind_if_introduced(address);
}

void Links::bind_if_introduced(fi_addr_t address) {
  const ServiceLink* service = links_[address].service.get();
  const Name* known = service == nullptr ? nullptr : introductions_.find(*service->where);
  if (known != nullptr) bind(address, *known);
}

void Links::remove(fi_addr_t address) {
  if (address >= links_.size()) return;
  Link link = std::exchange(links_[address], {});
  forget_peer(link.peer);
  replace(link.connection, Connection::none, address);
  if (!link.service) return;
  for (const std::string& socket : link.service->where->sockets)
    by_socket_.erase({socket, address});
  for (Predecessor& predecessor : link.service->predecessors) {
    forget_peer(predecessor.peer);
    replace(predecessor.connection, Connection::none, address);
  }
  if (link.state == State::asking) endpoint_.give_up(link.service->inquiry);
  replace(link.service->inquiry, Connection::none, address);
}

Result<Peer> Links::insert(fi_addr_t address, ConstBytes worker_address) {
  // The worker gives the lowest free number, so this is all that can be needed.
  if (sources_.size() == sources_.capacity()) sources_.reserve(2 * sources_.size() + 1);
  Result<Peer> peer = worker_.insert(worker_address);
  if (!peer) return peer;
  const auto index = static_cast<std::size_t>(peer.value());
  if (index >= sources_.size()) sources_.resize(index + 1);
  sources_[index].address = address;
  return peer;
}

// The next entry gets the peer's number, so whatever names that must name the connection instead.
void Links::forget_peer(Peer peer) {
  if (peer == Peer::none) return;
  sources_[static_cast<std::size_t>(peer)] = {.was_removed = true};
  const Result<EndpointInfo> info = worker_.info(peer);
  const Connection connection = info ? info->endpoint : Connection::none;
  if (connection != Connection::none && info->error.status == Status::ok) {
    orphans_.insert(connection);
  }
  endpoint_.rename_source(peer, connection);
  worker_.remove(peer);
}

// The last entry to let go of an ended connection closes its handle. `on_disconnect` does so for an
// orphan, which may still have messages to deliver.
void Links::replace(Connection& held, Connection next, fi_addr_t address) {
  if (held == next) return;
  if (next != Connection::none) holders_.emplace(next, address);
  const Connection earlier = std::exchange(held, next);
  holders_.erase({earlier, address});
  if (earlier != Connection::none && next_holder(earlier) == FI_ADDR_NOTAVAIL &&
      !orphans_.contains(earlier)) {
    abandon(worker_, worker_.close(earlier));
  }
}

fi_addr_t Links::next_holder(Connection connection, fi_addr_t from) const {
  const auto found = holders_.lower_bound({connection, from});
  return found != holders_.end() && found->first == connection ? found->second : FI_ADDR_NOTAVAIL;
}

// `visit` may change the holders.
template <class Visit>
void Links::for_each_user(Connection connection, Visit visit) {
  for (fi_addr_t address = next_holder(connection); address != FI_ADDR_NOTAVAIL;
       address = next_holder(connection, address + 1)) {
    if (links_[address].current() == connection) visit(address, links_[address]);
  }
}

fi_addr_t Links::look_up(Connection connection) {
  const Result<EndpointInfo> info = worker_.info(connection);
  if (!info || info->peer == Peer::none) return FI_ADDR_NOTAVAIL;
  Source& source = sources_[static_cast<std::size_t>(info->peer)];
  source.verified = connection;
  return source.address;
}

fi_addr_t Links::address_of(Target target) const {
  const auto index = static_cast<std::size_t>(target.peer());
  if (index < sources_.size()) return sources_[index].address;
  return next_holder(target.endpoint());
}

std::optional<Error> Links::ask(fi_addr_t address) {
  Link& link = links_[address];
  const Result<Connection> inquiry =
      worker_.connect(std::string_view(link.service->where->host_port));
  if (!inquiry) return inquiry.error();
  replace(link.service->inquiry, inquiry.value(), address);
  link.state = State::asking;
  link.is_failure_reported = false;
  const Request request = worker_.send_active(inquiry.value(), ask_name_handler, {}, {});
  if (is_refused(request)) endpoint_.give_up(inquiry.value());
  abandon(worker_, request);
  return std::nullopt;
}

// The earlier connection is closed only afterwards, so that the worker tells the next directed
// receive if messages may have been lost with it.
std::optional<Error> Links::connect(fi_addr_t address) {
  Link& link = links_[address];
  const Result<EndpointInfo> earlier = worker_.info(link.peer);
  if (!link.service && earlier && earlier->error.status == Status::closed) {
    replace(link.connection, earlier->endpoint, address);
    link.state = State::closed;
    link.failure = Status::closed;
    return std::nullopt;
  }
  const Result<Address> worker_address = worker_.lookup(link.peer);
  if (!worker_address) return worker_address.error();
  const Result<Connection> connection = worker_.connect(worker_address.value());
  if (!connection) return connection.error();
  replace(link.connection, connection.value(), address);
  link.state = State::connecting;
  link.is_failure_reported = false;
  introductions_.introduce(link.connection);
  return std::nullopt;
}

int Links::bring_up(fi_addr_t address) {
  if (address >= links_.size() || links_[address].state == State::unused) return -FI_EINVAL;
  Link& link = links_[address];
  if (link.needs_connection()) {
    link.connecting_since = worker_.now();
    bind_if_introduced(address);
  }
  if (link.needs_connection()) {
    // The worker at a service may be a new one.
    if (const auto error = link.service ? ask(address) : connect(address)) return refuse(*error);
  }
  if (link.state == State::connecting) {
    const Result<EndpointInfo> info = worker_.info(link.connection);
    if (info && info->state == EndpointState::open) link.state = State::open;
  }
  return 0;
}

int Links::destination_of(fi_addr_t address, bool is_inject, Destination& destination) {
  if (const int error = bring_up(address)) return error;
  Link& link = links_[address];
  destination = {link.current(), Status::ok, link.state == State::asking};
  if (link.state == State::failed || link.state == State::closed) {
    destination.failure = link.failure;
    link.is_failure_reported = true;
    return 0;
  }
  const bool is_refused = is_inject && link.state != State::open &&
                          worker_.now() - link.connecting_since < longest_inject_refusal;
  return is_refused ? -FI_EAGAIN : 0;
}

int Links::choose_source(fi_addr_t address, Match& match) {
  const auto has_match = [&](Peer peer) {
    match.source = peer;
    const Result<std::optional<Envelope>> found = worker_.probe(match);
    return found && found.value();
  };
  if (address < links_.size() && links_[address].service) {
    const Link& link = links_[address];
    forget_drained_predecessors(*link.service, address);
    for (const Predecessor& predecessor : link.service->predecessors) {
      if (has_match(predecessor.peer)) return 0;
    }
    if (link.state != State::open && link.peer != Peer::none && has_match(link.peer)) return 0;
  }
  if (const int error = bring_up(address)) return error;
  const Link& link = links_[address];
  if (link.state == State::asking) return -FI_EAGAIN;
  // On a failed inquiry, the receive gets that one's error.
  match.source = link.current() == link.connection ? Target(link.peer) : Target(link.current());
  return 0;
}

void Links::forget_drained_predecessors(ServiceLink& service, fi_addr_t address) {
  std::erase_if(service.predecessors, [&](Predecessor predecessor) {
    const auto found = worker_.probe({.mask = 0, .source = predecessor.peer});
    if (found && found.value()) return false;
    forget_peer(predecessor.peer);
    if (predecessor.connection != links_[address].connection) {
      replace(predecessor.connection, Connection::none, address);
    }
    return true;
  });
}

// The worker connects while the inquiry is open, and so tries the service's own port first.
void Links::bind(fi_addr_t address, ConstBytes worker_address) {
  Link& link = links_[address];
  ServiceLink& service = *link.service;
  const Connection inquiry = link.state == State::asking ? service.inquiry : Connection::none;
  const Result<Address> known = worker_.lookup(link.peer);
  const bool is_new = !known || !std::ranges::equal(known.value(), worker_address);
  // An introduction must not hide a failure that may have lost this endpoint's messages.
  const bool owes_report =
      link.state == State::failed && !link.is_failure_reported && link.current() == link.connection;
  if (is_new) {
    service.predecessors.reserve(service.predecessors.size() + 1);
    const Result<Peer> peer = insert(address, worker_address);
    if (!peer) return endpoint_.give_up(inquiry);
    if (link.peer != Peer::none) {
      service.predecessors.push_back({link.peer, std::exchange(link.connection, Connection::none)});
    }
    link.peer = peer.value();
  } else if (link.state == State::connecting || link.state == State::open) {
    return;
  }
  if (!owes_report) {
    if (connect(address)) {
      if (inquiry == Connection::none) link.state = State::unconnected;
      return endpoint_.give_up(inquiry);
    }
    endpoint_.transmitter.redirect(inquiry, link.connection);
    replace(service.inquiry, Connection::none, address);
  }
  forget_drained_predecessors(service, address);
}

void Links::on_name(const ActiveMessage& message) {
  for_each_user(message.message.source, [&](fi_addr_t address, const Link& link) {
    if (link.state == State::asking) bind(address, message.header);
  });
}

void Links::on_introduction(const ActiveMessage& message) {
  for (const std::string& socket : introductions_.on_introduction(message)) {
    for (auto next = by_socket_.lower_bound({socket, 0});
         next != by_socket_.end() && next->first == socket; ++next) {
      bind(next->second, message.header.first(sizeof(Name)));
    }
  }
}

void Links::on_disconnect(const EndpointInfo& ended) {
  if (orphans_.erase(ended.endpoint) > 0 && next_holder(ended.endpoint) == FI_ADDR_NOTAVAIL) {
    abandon(worker_, worker_.close(ended.endpoint));
  }
  for_each_user(ended.endpoint, [&](fi_addr_t /*address*/, Link& link) {
    if (link.state == State::failed) return;
    // A close in order has lost nothing.
    const bool is_in_order = ended.error.status == Status::closed && link.state != State::asking;
    link.state = is_in_order && !link.service ? State::closed : State::failed;
    link.failure = ended.error.status;
    link.is_failure_reported |= is_in_order;
  });
}

void Links::note_reported(Connection connection) {
  for_each_user(connection,
                [](fi_addr_t /*address*/, Link& link) { link.is_failure_reported = true; });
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
  for (const Connection connection : orphans_) add_if_open(connection);
  return open;
}

std::vector<Request> Links::close_all() {
  std::vector<Request> closes;
  const auto close = [&](Target target) {
    if (const Request request = worker_.close(target); request.pending()) closes.push_back(request);
  };
  for (const Link& link : links_) {
    if (link.peer != Peer::none) close(link.peer);
  }
  for (const Connection connection : orphans_) close(connection);
  return closes;
}

}  // namespace keel::ofi
