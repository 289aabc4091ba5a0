// Dials a worker's Unix socket.
#include "transports/shm/dialer.hpp"

#include <algorithm>
#include <utility>

#include "base/error.hpp"
#include "transports/shm/peer.hpp"

namespace keel::detail::shm {
namespace {

constexpr Duration longest_pause = std::chrono::milliseconds(50);

}  // namespace

Dialer::Dialer(Home& home, const SocketName& name, Handler handler)
    : home_(home), name_(name), handler_(std::move(handler)) {}

void Dialer::start() {
  Result<Descriptor> socket = make_socket();
  if (!socket) return handler_(socket.error());
  if (connect(socket->get(), name_.address(), name_.size_bytes()) == 0) {
    return handler_(hand_over(std::move(socket).value()));
  }
  if (errno == ECONNREFUSED) {
    return handler_(Error{Status::unreachable,
                          "nothing listens on its Unix socket: the worker has gone, or is on "
                          "another host or in another network namespace"});
  }
  if (errno != EAGAIN) {
    return handler_(system_error("cannot connect to its Unix socket", errno, Status::unreachable));
  }
  // The backlog is full, so the peer lives. The kernel does not tell when there is room again.
  retry_.start<&Dialer::start>(home_.reactor.timers(), Reactor::now() + pause_, *this);
  pause_ = std::min(2 * pause_, longest_pause);
}

Result<Connection> Dialer::hand_over(Descriptor socket) const {
  const Result<pid_t> pid = identify_peer(socket);
  if (!pid) return pid.error();
  const Result<Descriptor> file = make_segment_file(home_.reactor.config().shm_ring_bytes);
  if (!file) return file.error();
  Result<Segment> segment = Segment::map(file.value(), Side::dialer);
  if (!segment) return segment.error();
  segment->join(home_.abilities());
  // If the peer has hung up already, the lane finds that out, and any reason that it gave.
  if (!send_offer(socket, file.value()) && errno != EPIPE && errno != ECONNRESET) {
    return system_error("cannot pass the shared memory on", errno, Status::unreachable);
  }
  return Connection{std::move(socket), pid.value(), std::move(segment).value()};
}

}  // namespace keel::detail::shm
