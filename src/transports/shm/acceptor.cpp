// Turns connections into lanes, and strangers away.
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
  std::optional<Result<pid_t>> pid;
  if (!try_allocating([&] { pid = identify_peer(socket); })) {
    return refuse(socket, Notice::no_resources);
  }
  if (!pid->ok()) return refuse(socket, Notice::other_user);
  ReceivedOffer offer = receive_offer(socket);
  if (offer.is_final()) return answer(std::move(socket), pid->value(), std::move(offer));
  make_room();
  await_offer(std::move(socket), pid->value(), offer.is_knock);
}

// A dialer that loses its place comes back with its file, and then needs none.
void Acceptor::make_room() {
  const std::size_t share = pending_descriptor_share();
  while (!visitors_.empty() && (visitors_.size() >= home_.reactor.config().pending_connections ||
                                PendingSlot::in_process(PendingStage::shm_offer) >= share)) {
    visitors_.front().on_out_of_time();
  }
}

void Acceptor::await_offer(Descriptor socket, pid_t pid, bool has_knocked) {
  if (!try_allocating([&] { visitors_.emplace_back(*this, pid); })) {
    return refuse(socket, Notice::no_resources);
  }
  Reactor& reactor = home_.reactor;
  Visitor& visitor = visitors_.back();
  visitor.socket = std::move(socket);
  visitor.place = std::prev(visitors_.end());
  const std::optional<Error> error = or_out_of_memory([&] {
    return visitor.watch.start<&Visitor::on_ready>(reactor, visitor.socket.get(), EPOLLIN, visitor);
  });
  if (error) return dismiss(visitor, {.refusal = Notice::no_resources});
  if (has_knocked) return visitor.invite();
  visitor.deadline.start<&Visitor::on_out_of_time>(
      reactor.timers(), after(Reactor::now(), reactor.config().handshake_timeout), visitor);
}

// It is this user's Keel, so it may be driven as seldom as it likes. Its end shows as a hang-up.
void Acceptor::Visitor::invite() {
  is_invited = true;
  deadline.stop();
  send_notice(socket, Notice::doorbell);
}

void Acceptor::Visitor::on_ready(std::uint32_t /*events*/) {
  ReceivedOffer offer = receive_offer(socket);
  if (offer.is_knock && !is_invited) return invite();
  if (offer.is_knock) offer = {.refusal = Notice::bad_offer};
  if (offer.is_final()) acceptor.dismiss(*this, std::move(offer));
}

// It gets a last look, since it may be this worker that was slow.
void Acceptor::Visitor::on_out_of_time() {
  ReceivedOffer offer = receive_offer(socket);
  is_invited |= offer.is_knock;
  if (!offer.is_final()) offer = {.refusal = Notice::try_again};
  acceptor.dismiss(*this, std::move(offer));
}

void Acceptor::dismiss(Visitor& visitor, ReceivedOffer offer) {
  Descriptor socket = std::move(visitor.socket);
  const pid_t pid = visitor.pid;
  const bool was_invited = visitor.is_invited;
  visitors_.erase(visitor.place);
  // A dialer that is slow, or has changed its mind, is no stranger.
  if (was_invited && offer.refusal &&
      (offer.refusal == Notice::try_again || peer_is_gone(socket, {}))) {
    return void(send_notice(socket, Notice::try_again));
  }
  answer(std::move(socket), pid, std::move(offer));
}

void Acceptor::answer(Descriptor socket, pid_t pid, ReceivedOffer offer) {
  std::optional<Notice> refusal = offer.refusal;
  if (!refusal && !try_allocating([&] { refusal = open_lane(socket, pid, std::move(offer)); })) {
    refusal = Notice::no_resources;
  }
  if (refusal) refuse(socket, *refusal);
}

// It takes the socket, unless it returns a refusal.
std::optional<Notice> Acceptor::open_lane(Descriptor& socket, pid_t pid, ReceivedOffer offer) {
  if (offer.name) offer.file = open_peer_file(pid, *offer.name, O_RDWR);
  if (!offer.file) return Notice::cannot_open;
  Result<Segment> segment = Segment::map(offer.file, Side::acceptor);
  offer.file.reset();
  if (!segment) {
    return segment.status() == Status::limit_reached ? Notice::no_resources : Notice::bad_offer;
  }
  auto lane = std::make_unique<ShmLane>(home_);
  segment->join(home_.abilities());
  if (offer.name) send_notice(socket, Notice::doorbell);
  lane->open(Connection{std::move(socket), pid, std::move(segment).value()});
  deliver_(std::move(lane));
  return std::nullopt;
}

void Acceptor::refuse(const Descriptor& socket, Notice reason) {
  send_notice(socket, reason);
  if (reason == Notice::cannot_open) return;
  Counters& counters = home_.reactor.counters();
  const bool is_limit = reason == Notice::no_descriptors || reason == Notice::no_resources;
  ++(is_limit ? counters.accepts_refused : counters.strangers_dropped);
}

}  // namespace keel::detail::shm
