// Turns incoming connections into lanes, and refuses those that cannot become one.
#include "transports/shm/acceptor.hpp"

#include <fcntl.h>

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

Acceptor::Acceptor(Interface& iface, LaneAcceptor deliver)
    : iface_(iface),
      deliver_(std::move(deliver)),
      listener_(iface.reactor, bytes_of(listener_refusal),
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
  std::optional<Result<pid_t>> pid;
  if (!try_allocating([&] { pid = identify_peer(socket); })) {
    return refuse(socket, Notice::no_resources);
  }
  if (!pid->ok()) return refuse(socket, Notice::other_user);
  ReceivedOffer offer = receive_offer(socket);
  if (offer.is_final()) return accept_or_refuse(std::move(socket), pid->value(), std::move(offer));
  make_room();
  await_offer(std::move(socket), pid->value(), offer.is_empty);
}

// An evicted connector reconnects and sends its file at once, so it is not pending again.
void Acceptor::make_room() {
  const std::size_t share = pending_descriptor_share();
  while (!pending_.empty() && (pending_.size() >= iface_.reactor.config().pending_connections ||
                               PendingSlot::in_process(PendingStage::shm_offer) >= share)) {
    pending_.front().on_timeout();
  }
}

void Acceptor::await_offer(Descriptor socket, pid_t pid, bool has_empty_offer) {
  if (!try_allocating([&] { pending_.emplace_back(*this, pid); })) {
    return refuse(socket, Notice::no_resources);
  }
  Reactor& reactor = iface_.reactor;
  PendingConnection& pending = pending_.back();
  pending.socket = std::move(socket);
  pending.position = std::prev(pending_.end());
  const std::optional<Error> error = pending.watch.start<&PendingConnection::on_ready>(
      reactor, pending.socket.get(), EPOLLIN, pending);
  if (error) return conclude(pending, {.refusal = Notice::no_resources});
  if (has_empty_offer) return pending.request_file();
  pending.deadline.start<&PendingConnection::on_timeout>(
      reactor.timers(), after(Reactor::now(), reactor.config().handshake_timeout), pending);
}

// The peer has shown that it is this user's Keel, so it gets no deadline. Its exit is a hang-up.
void Acceptor::PendingConnection::request_file() {
  has_requested_file = true;
  deadline.stop();
  send_notice(socket, Notice::doorbell);
}

void Acceptor::PendingConnection::on_ready(std::uint32_t /*events*/) {
  ReceivedOffer offer = receive_offer(socket);
  if (offer.is_empty && !has_requested_file) return request_file();
  if (offer.is_empty) offer = {.refusal = Notice::bad_offer};
  if (offer.is_final()) acceptor.conclude(*this, std::move(offer));
}

// The socket is read once more, since it may be this worker that was slow.
void Acceptor::PendingConnection::on_timeout() {
  ReceivedOffer offer = receive_offer(socket);
  has_requested_file |= offer.is_empty;
  if (!offer.is_final()) offer = {.refusal = Notice::try_again};
  acceptor.conclude(*this, std::move(offer));
}

void Acceptor::conclude(PendingConnection& pending, ReceivedOffer offer) {
  Descriptor socket = std::move(pending.socket);
  const pid_t pid = pending.pid;
  const bool had_requested_file = pending.has_requested_file;
  pending_.erase(pending.position);
  // A connector that is slow, or has given up, does not count in `strangers_dropped`.
  if (had_requested_file && offer.refusal &&
      (offer.refusal == Notice::try_again || peer_is_gone(socket, {}))) {
    return void(send_notice(socket, Notice::try_again));
  }
  accept_or_refuse(std::move(socket), pid, std::move(offer));
}

void Acceptor::accept_or_refuse(Descriptor socket, pid_t pid, ReceivedOffer offer) {
  std::optional<Notice> refusal = offer.refusal;
  if (!refusal && !try_allocating([&] { refusal = open_lane(socket, pid, std::move(offer)); })) {
    refusal = Notice::no_resources;
  }
  if (refusal) refuse(socket, *refusal);
}

// Takes ownership of `socket`, unless it returns a refusal.
std::optional<Notice> Acceptor::open_lane(Descriptor& socket, pid_t pid, ReceivedOffer offer) {
  if (offer.name) offer.file = open_peer_file(pid, *offer.name, O_RDWR);
  if (!offer.file) return Notice::cannot_open;
  Result<Segment> segment = Segment::map(offer.file, Side::acceptor);
  offer.file.reset();
  if (!segment) {
    return segment.status() == Status::limit_reached ? Notice::no_resources : Notice::bad_offer;
  }
  auto lane = std::make_unique<ShmLane>(iface_);
  segment->join(iface_.capabilities());
  if (offer.name) send_notice(socket, Notice::doorbell);
  lane->open(Connection{std::move(socket), pid, std::move(segment).value()});
  deliver_(std::move(lane));
  return std::nullopt;
}

void Acceptor::refuse(const Descriptor& socket, Notice reason) {
  send_notice(socket, reason);
  if (reason == Notice::cannot_open) return;
  Counters& counters = iface_.reactor.counters();
  const bool is_limit = reason == Notice::no_descriptors || reason == Notice::no_resources;
  ++(is_limit ? counters.accepts_refused : counters.strangers_dropped);
}

}  // namespace keel::detail::shm
