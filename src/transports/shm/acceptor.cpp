// Turns connections into lanes, and strangers away.
#include "transports/shm/acceptor.hpp"

#include <iterator>
#include <limits>
#include <memory>
#include <utility>

#include "base/bytes.hpp"
#include "base/error.hpp"
#include "transports/shm/lane.hpp"
#include "transports/shm/peer.hpp"

namespace keel::detail::shm {
namespace {

constexpr Notice listener_refusal = Notice::no_descriptors;

}  // namespace

Acceptor::Acceptor(Home& home, LaneAcceptor deliver)
    : home_(home),
      deliver_(std::move(deliver)),
      listener_(home.reactor, bytes_of(listener_refusal),
                [this](Descriptor socket) { on_connection(std::move(socket)); }) {}

std::optional<Error> Acceptor::listen(const SocketName& name) {
  Result<Descriptor> socket = make_socket();
  if (!socket) return socket.error();
  constexpr int longest_backlog = std::numeric_limits<int>::max();  // cut to net.core.somaxconn
  if (bind(socket->get(), name.address(), name.size_bytes()) != 0 ||
      ::listen(socket->get(), longest_backlog) != 0) {
    return system_error("cannot listen on a Unix socket for shared memory", errno);
  }
  return listener_.start(std::move(socket).value());
}

void Acceptor::on_connection(Descriptor socket) {
  const Result<pid_t> pid = identify_peer(socket);
  if (!pid) return refuse(socket, Notice::other_user);
  ReceivedOffer offer = receive_offer(socket);
  if (offer.file || offer.refusal) return answer(std::move(socket), pid.value(), std::move(offer));

  Reactor& reactor = home_.reactor;
  if (visitors_.size() >= reactor.config().pending_connections) visitors_.front().on_out_of_time();
  Visitor& visitor = visitors_.emplace_back(*this, std::move(socket), pid.value());
  visitor.place = std::prev(visitors_.end());
  visitor.deadline.start<&Visitor::on_out_of_time>(
      reactor.timers(), after(Reactor::now(), reactor.config().handshake_timeout), visitor);
  if (visitor.watch.start<&Visitor::on_ready>(reactor, visitor.socket.get(), EPOLLIN, visitor)) {
    dismiss(visitor, {.refusal = Notice::no_resources});
  }
}

Acceptor::Visitor::Visitor(Acceptor& owner, Descriptor connection, pid_t process)
    : acceptor(owner), socket(std::move(connection)), pid(process) {}

void Acceptor::Visitor::on_ready(std::uint32_t /*events*/) {
  ReceivedOffer offer = receive_offer(socket);
  if (offer.file || offer.refusal) acceptor.dismiss(*this, std::move(offer));
}

// It gets a last look, since it may be this worker that was slow.
void Acceptor::Visitor::on_out_of_time() { acceptor.dismiss(*this, receive_offer(socket)); }

void Acceptor::dismiss(Visitor& visitor, ReceivedOffer offer) {
  Descriptor socket = std::move(visitor.socket);
  const pid_t pid = visitor.pid;
  visitors_.erase(visitor.place);
  answer(std::move(socket), pid, std::move(offer));
}

void Acceptor::answer(Descriptor socket, pid_t pid, ReceivedOffer offer) {
  if (!offer.file) return refuse(socket, offer.refusal.value_or(Notice::bad_offer));
  Result<Segment> segment = Segment::map(offer.file, Side::acceptor);
  offer.file.reset();
  if (!segment) {
    const bool is_limit = segment.status() == Status::limit_reached;
    return refuse(socket, is_limit ? Notice::no_resources : Notice::bad_offer);
  }
  segment->join(home_.abilities());
  auto lane = std::make_unique<ShmLane>(home_);
  lane->open(Connection{std::move(socket), pid, std::move(segment).value()});
  deliver_(std::move(lane));
}

void Acceptor::refuse(const Descriptor& socket, Notice reason) {
  send_notice(socket, reason);
  Counters& counters = home_.reactor.counters();
  const bool is_limit = reason == Notice::no_descriptors || reason == Notice::no_resources;
  ++(is_limit ? counters.accepts_refused : counters.strangers_dropped);
}

}  // namespace keel::detail::shm
