// Connects to a worker's Unix socket, and passes it the memory file.
#include "transports/shm/connector.hpp"

#include <algorithm>
#include <utility>

#include "base/error.hpp"
#include "base/log.hpp"
#include "transports/shm/peer.hpp"

namespace keel::detail::shm {
namespace {

constexpr Duration longest_pause = std::chrono::milliseconds(50);

// After a hang-up the socket is readable, and holds any refusal that the peer sent.
bool has_hung_up(int code) { return code == EPIPE || code == ECONNRESET; }

}  // namespace

Connector::Connector(Interface& iface, const SocketName& name, Handler handler)
    : iface_(iface), name_(name), handler_(std::move(handler)) {}

template <class Step>
void Connector::run(Step step) {
  Outcome outcome = or_out_of_memory(step);
  if (!outcome) return;
  hang_up();
  const Handler handler = std::move(handler_);  // it may destroy this object
  handler(std::move(*outcome));
}

void Connector::start() {
  run([this] { return connect(); });
}

void Connector::hasten() {
  if (state_ != State::offered) return;
  state_ = State::file_requested;
  run([this] { return send_file(); });
}

void Connector::on_timer() {
  run([this] { return state_ == State::file_requested ? send_file() : connect(); });
}

void Connector::on_socket(std::uint32_t /*events*/) {
  run([this] { return read_notices(); });
}

Connector::Outcome Connector::connect() {
  hang_up();
  Result<Descriptor> socket = make_socket();
  if (!socket) return socket.error();
  if (::connect(socket->get(), name_.address(), name_.size_bytes()) != 0) {
    if (errno == EAGAIN) {  // the backlog is full, so the peer lives
      retry_later();
      return std::nullopt;
    }
    if (errno != ECONNREFUSED) {
      return system_error("cannot connect to its Unix socket", errno, Status::unreachable);
    }
    return Error{Status::unreachable,
                 "nothing listens on its Unix socket: the worker has gone, or is on another host "
                 "or in another network namespace"};
  }
  const Result<pid_t> pid = identify_peer(*socket);
  if (!pid) return pid.error();
  pid_ = *pid;
  socket_ = std::move(socket).value();
  if (auto error =
          watch_.start<&Connector::on_socket>(iface_.reactor, socket_.get(), EPOLLIN, *this)) {
    return std::move(*error);
  }
  state_ = awaits_request_ ? State::offered : State::file_requested;
  if (!awaits_request_) return send_file();
  if (send_empty_offer(socket_) || has_hung_up(errno)) return std::nullopt;
  return system_error("cannot write to its Unix socket", errno, Status::unreachable);
}

Connector::Outcome Connector::send_file() {
  Result<Descriptor> file = make_segment_file(iface_.reactor.config().shm_ring_bytes);
  if (!file) return file.error();
  Result<Segment> segment = Segment::map(*file, Side::connector);
  if (!segment) return segment.error();
  segment->join(iface_.capabilities());
  if (send_offer(socket_, *file)) return take_connection(std::move(segment).value());
  if (has_hung_up(errno)) return std::nullopt;
  if (errno != ETOOMANYREFS) {
    return system_error("cannot pass the shared memory on", errno, Status::unreachable);
  }
  // This user has too many descriptors in flight, and their receivers may stay busy for long.
  if (may_name_file_ && !is_scarce(*file) && send_offer_by_name(socket_, *file)) {
    state_ = State::named;
    named_file_ = std::move(file).value();
    named_segment_ = std::move(segment).value();
    return std::nullopt;
  }
  const Config& config = iface_.reactor.config();
  if ((shortage_time_ += pause_) > config.handshake_timeout) {
    warn_once(config.log_level,
              "shared memory waits to be set up: this user's processes have more descriptors in "
              "flight on Unix sockets than RLIMIT_NOFILE allows (raise it with ulimit -n)");
  }
  retry_later();
  return std::nullopt;
}

Connector::Outcome Connector::read_notices() {
  const ReceivedNotices notices = receive_notices(socket_);
  if (state_ == State::named && named_segment_.peer_has_joined()) {
    return take_connection(std::move(named_segment_));
  }
  if (notices.refusal == Notice::try_again || notices.refusal == Notice::cannot_open) {
    awaits_request_ = false;  // the peer is calling `progress`
    may_name_file_ &= notices.refusal != Notice::cannot_open;
    return connect();
  }
  if (notices.refusal) return explain_refusal(*notices.refusal, "the peer");
  if (notices.hung_up) return Error{Status::unreachable, "it went away before it accepted"};
  if (!notices.has_rung || state_ != State::offered) return std::nullopt;
  state_ = State::file_requested;
  return send_file();
}

Connector::Outcome Connector::take_connection(Segment segment) {
  watch_.stop();
  return Connection{std::move(socket_), pid_, std::move(segment)};
}

void Connector::hang_up() noexcept {
  state_ = State::connecting;
  retry_.stop();
  watch_.stop();
  socket_.reset();
  named_file_.reset();
  named_segment_ = {};
}

// No event reports that the backlog has room, or that descriptors may be passed again.
void Connector::retry_later() {
  retry_.start<&Connector::on_timer>(iface_.reactor.timers(), Reactor::now() + pause_, *this);
  pause_ = std::min(2 * pause_, longest_pause);
}

}  // namespace keel::detail::shm
