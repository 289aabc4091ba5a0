// Connects links when a transfer needs them, and again after a failure.
#include "ofi/links.hpp"

#include <utility>

#include "ofi/endpoint.hpp"
#include "ofi/requests.hpp"

namespace keel::ofi {
namespace {

// After this time the peer is assumed to be computing, and injects to it are accepted and queued.
constexpr std::chrono::seconds longest_inject_refusal{1};

}  // namespace

void Links::add(fi_addr_t address, const Name& name, std::shared_ptr<const Service> service) {
  if (address >= links_.size()) links_.resize(address + 1);
  if (service) return add_service(address, std::move(service));
  const Result<Peer> peer = sources_.insert(address, name);
  if (!peer) throw std::bad_alloc();  // the name has been checked
  links_[address] = {.state = State::idle, .peer = *peer};
}

void Links::remove(fi_addr_t address) {
  if (address >= links_.size()) return;
  Link link = std::exchange(links_[address], {});
  forget_peer(link.peer);
  replace(link.connection, Connection::none, address);
  if (link.service) remove_service(address, link);
}

// The worker reuses peer IDs, so posted receives are retargeted to the connection.
void Links::forget_peer(Peer peer) {
  if (peer == Peer::none) return;
  const Result<EndpointInfo> info = worker_.info(peer);
  const Connection connection = info ? info->endpoint : Connection::none;
  if (connection != Connection::none && info->error.status == Status::ok) {
    orphans_.insert(connection);
  }
  endpoint_.rename_source(peer, connection);
  sources_.remove(peer);
}

// The last link to release a connection closes it. An orphan may still have messages to deliver, so
// `on_disconnect` closes that.
void Links::replace(Connection& owned, Connection next, fi_addr_t address) {
  if (owned == next) return;
  if (next != Connection::none) owners_.emplace(next, address);
  const Connection earlier = std::exchange(owned, next);
  owners_.erase({earlier, address});
  if (earlier != Connection::none && next_owner(earlier) == FI_ADDR_NOTAVAIL &&
      !orphans_.contains(earlier)) {
    free_request(worker_, worker_.close(earlier));
  }
}

fi_addr_t Links::next_owner(Connection connection, fi_addr_t from) const {
  const auto found = owners_.lower_bound({connection, from});
  return found != owners_.end() && found->first == connection ? found->second : FI_ADDR_NOTAVAIL;
}

fi_addr_t Links::address_of(Target target) const {
  return target.peer() != Peer::none ? sources_.address_of(target.peer())
                                     : next_owner(target.endpoint());
}

// The earlier connection is closed only afterwards, so that the worker tells the next directed
// receive if messages may have been lost with it.
std::optional<Error> Links::connect(fi_addr_t address) {
  Link& link = links_[address];
  if (!link.service) {
    const Result<EndpointInfo> earlier = worker_.info(link.peer);
    if (earlier && earlier->error.status == Status::closed) {
      replace(link.connection, earlier->endpoint, address);
      end(link, Status::closed);
      return std::nullopt;
    }
  }
  const Result<Address> worker_address = worker_.lookup(link.peer);
  if (!worker_address) return worker_address.error();
  const Result<Connection> connection = worker_.connect(*worker_address);
  if (!connection) return connection.error();
  replace(link.connection, *connection, address);
  link.state = State::connecting;
  if (!announcements_.announce(*connection)) endpoint_.abort_connection(*connection);
  return std::nullopt;
}

int Links::bring_up(fi_addr_t address) {
  if (address >= links_.size() || links_[address].state == State::unused) return -FI_EINVAL;
  Link& link = links_[address];
  if (link.first_use == TimePoint()) link.first_use = worker_.now();
  if (link.state == State::idle && link.service) bind_if_announced(address);
  if (link.state == State::idle) {
    // The worker at a service may be a new one.
    if (const auto error = link.service ? resolve(address) : connect(address))
      return refuse(*error);
  }
  if (link.state == State::connecting) {
    const Result<EndpointInfo> info = worker_.info(link.connection);
    if (info && info->state == EndpointState::open) link.state = State::open;
  }
  return 0;
}

int Links::get_destination(fi_addr_t address, bool is_inject, Destination& destination) {
  if (const int error = bring_up(address)) return error;
  Link& link = links_[address];
  destination = {link.current()};
  if (link.state == State::failed || link.state == State::closed) {
    destination = {link.current(), Destination::Kind::failed, link.failure};
    if (link.state == State::failed) link.state = State::idle;
    return 0;
  }
  if (link.state == State::resolving) destination.kind = Destination::Kind::resolving;
  // After a failure the peer is probably dead. Open MPI would turn a refused inject into a send,
  // and may have reused that send's request by the time its error entry comes.
  const bool must_retry = is_inject && link.state != State::open && link.failure == Status::ok &&
                          worker_.now() - link.first_use < longest_inject_refusal;
  link.owes_report |= must_retry;
  return must_retry ? -FI_EAGAIN : 0;
}

// A peek leaves no pending operation that could fail with the connection, so a report is owed.
int Links::prepare_source(fi_addr_t address) {
  if (const int error = bring_up(address)) return error;
  Link& link = links_[address];
  link.owes_report |= link.state != State::open && link.peer != Peer::none;
  return 0;
}

void Links::end(Link& link, Status cause) {
  link.failure = cause;
  link.state = std::exchange(link.owes_report, false) ? State::failed : State::idle;
  if (cause == Status::closed && !link.service) link.state = State::closed;
}

void Links::on_disconnect(const EndpointInfo& ended) {
  if (orphans_.erase(ended.endpoint) > 0 && next_owner(ended.endpoint) == FI_ADDR_NOTAVAIL) {
    free_request(worker_, worker_.close(ended.endpoint));
  }
  for_each_link(ended.endpoint, [&](fi_addr_t /*address*/, Link& link) {
    if (link.state != State::idle && link.state != State::failed) end(link, ended.error.status);
  });
}

// It may come before `on_disconnect`.
void Links::note_reported(Connection connection, Status cause) {
  for_each_link(connection, [&](fi_addr_t /*address*/, Link& link) {
    link.owes_report = false;
    end(link, cause);
  });
}

std::vector<Target> Links::targets() const {
  std::vector<Target> all;
  for (const Link& link : links_) {
    if (link.peer != Peer::none) all.emplace_back(link.peer);
  }
  all.insert(all.end(), orphans_.begin(), orphans_.end());
  return all;
}

}  // namespace keel::ofi
