// Connects by trying to write the preface: that waits, fails or succeeds just as `connect` does.
#include "transports/tcp/connector.hpp"

#include <algorithm>
#include <utility>

#include "base/bytes.hpp"
#include "base/error.hpp"
#include "transports/tcp/beacon.hpp"
#include "transports/tcp/socket_state.hpp"
#include "transports/tcp/sockets.hpp"

namespace keel::detail::tcp {
namespace {

// Each such attempt takes a quarter of `peer_timeout`, so a quarter is always left for connecting.
constexpr int most_unacknowledged_dials = 3;

bool is_established(const Descriptor& socket) { return ready_events(socket, POLLOUT) == POLLOUT; }

// Whether the peer has acknowledged all that was written, or sent something, or hung up.
bool has_answered(const Descriptor& socket) {
  return read_unacknowledged_bytes(socket.get()) == 0 || ready_events(socket, POLLIN) != 0;
}

Error time_out_error(const Address& peer, Duration peer_timeout, std::string_view what,
                     std::string_view advice) {
  return make_error(Status::unreachable,
                    "cannot connect to {}: {} within {:g} s (the setting peer_timeout); check {}",
                    peer, what, std::chrono::duration<double>(peer_timeout).count(), advice);
}

}  // namespace

Connector::Connector(Reactor& reactor, Flusher& flusher, const Address& peer, const Source& source,
                     Handler handler)
    : reactor_(reactor),
      flusher_(flusher),
      peer_(peer),
      source_(source),
      handler_(std::move(handler)) {}

Connector::~Connector() {
  withdraw_from_flusher();
  end_beacon_check();
}

std::optional<Error> Connector::start() {
  auto socket = start_connecting(peer_, source_);
  if (!socket) return socket.error();
  socket_ = std::move(socket).value();
  source_port_ = local_address(socket_).port;
  const Preface preface = Preface::of_connection(source_port_, peer_.port);
  std::ranges::copy(bytes_of(preface), opening_.begin());
  written_bytes_ = 0;
  error_code_ = 0;
  stage_ = Stage::dialing;
  next_write_ = dialed_at_ = Reactor::now();
  auto error = watch_.start<&Connector::on_ready>(reactor_, socket_.get(), EPOLLOUT, *this);
  if (error) return error;
  timeout_.start<&Connector::on_timeout>(reactor_.timers(), dialed_at_ + dialing_time(), *this);
  const std::lock_guard lock(flusher_.mutex());
  write_soon();
  return std::nullopt;
}

bool Connector::take_first_frame(ConstBytes head, Pieces payload, std::size_t frame_bytes) {
  const std::lock_guard lock(flusher_.mutex());
  if (opening_bytes_ != sizeof(Preface) || error_code_ != 0 ||
      opening_bytes_ + sizeof(Prefix) + frame_bytes > opening_.size()) {
    return false;
  }
  lay_out(&opening_[opening_bytes_], {static_cast<std::uint32_t>(frame_bytes), Kind::frame}, head,
          payload);
  opening_bytes_ += sizeof(Prefix) + frame_bytes;
  write_soon();
  return true;
}

// The flusher's mutex is held. On one host, the socket is connected already.
void Connector::write_soon() {
  write_opening();
  if (!has_finished_writing() && !is_listed<Flushable>(*this)) flusher_.add(*this);
}

// Thousands of connectors may be waiting for dead hosts, so each backs off.
void Connector::write_held() {
  constexpr std::chrono::milliseconds longest_pause{100};
  const TimePoint now = Reactor::now();
  if (now < next_write_) return;
  next_write_ = now + std::min<Duration>((now - dialed_at_) / 4, longest_pause);
  write_opening();
}

// The flusher's mutex is held.
void Connector::write_opening() {
  if (has_finished_writing()) return;
  const ConstBytes rest = ConstBytes(opening_).first(opening_bytes_).subspan(written_bytes_);
  const auto count = retry_interrupted(
      [&] { return send(socket_.get(), rest.data(), rest.size(), MSG_NOSIGNAL); });
  if (count >= 0) {
    written_bytes_ += static_cast<std::size_t>(count);
  } else if (errno == ECONNRESET || errno == EPIPE) {
    written_bytes_ = opening_bytes_;  // it was established, and reading it tells why it has ended
  } else if (errno != EAGAIN) {
    error_code_ = errno;
  }
  if (has_finished_writing()) flusher_.remove(*this);
}

Connector::SocketStatus Connector::try_write_opening() {
  const std::lock_guard lock(flusher_.mutex());
  write_opening();
  if (!has_finished_writing()) return SocketStatus::connecting;
  if (error_code_ == ETIMEDOUT) return SocketStatus::syn_timed_out;
  if (error_code_ != 0 || has_answered(socket_)) return SocketStatus::done;
  return SocketStatus::unacknowledged;
}

void Connector::withdraw_from_flusher() {
  const std::lock_guard lock(flusher_.mutex());
  flusher_.remove(*this);
}

// Acts on the socket's status, and may destroy this object. False if nothing has changed.
bool Connector::advance() {
  switch (try_write_opening()) {
    case SocketStatus::connecting:
      return false;
    case SocketStatus::syn_timed_out:
      // The kernel has stopped repeating the SYN, which a full accept queue explains as well.
      watch_.stop();
      if (stage_ != Stage::dialing) return false;
      start_beacon_check();
      break;
    case SocketStatus::unacknowledged:
      await_ack();
      break;
    case SocketStatus::done:
      finish(error_code_ == 0 ? Error{} : connect_error(peer_, error_code_));
      break;
  }
  return true;
}

void Connector::on_ready(std::uint32_t /*events*/) {
  if (!advance()) reactor_.overlook_event();
}

// Each stage is timed from its own start, since `progress` may not have been called for long.
void Connector::on_timeout() {
  if (advance()) return;
  if (stage_ == Stage::dialing) return start_beacon_check();
  if (beacon_socket_ && is_established(beacon_socket_)) return on_beacon_ready(EPOLLOUT);
  if (beacon_error_) return finish(copy_error(*beacon_error_));
  finish(time_out_error(peer_, reactor_.config().peer_timeout, "no answer",
                        "the route, the firewall, and the peer's setting tcp_ports"));
}

// From an eighth to a quarter of `peer_timeout`. Without SYN cookies a beacon answers only so many
// at once, so the source port adds jitter that spreads clients out.
Duration Connector::dialing_time() const {
  constexpr int steps = 251;
  const Duration eighth = reactor_.config().peer_timeout / 8;
  return eighth + eighth * (source_port_ % steps) / steps;
}

void Connector::start_beacon_check() {
  reactor_.overlook_event();
  stage_ = Stage::checking_beacon;
  const Duration whole = reactor_.config().peer_timeout;
  const Duration rest = whole - unacknowledged_dials_ * (whole / 4) - dialing_time();
  timeout_.start<&Connector::on_timeout>(reactor_.timers(), Reactor::now() + rest, *this);
  beacon_error_ = or_out_of_memory([&]() -> std::optional<Error> {
    auto socket = start_connecting(peer_, source_, beacon_segment_bytes);
    if (!socket) return socket.error();
    beacon_socket_ = std::move(socket).value();
    return beacon_watch_.start<&Connector::on_beacon_ready>(reactor_, beacon_socket_.get(),
                                                            EPOLLOUT, *this);
  });
}

// The kernel's retries of the SYN back off and then end, so a live peer gets a new one.
void Connector::on_beacon_ready(std::uint32_t /*events*/) {
  const bool is_answered = is_established(beacon_socket_);
  end_beacon_check();
  if (is_answered) unacknowledged_dials_ = 0;
  if (advance()) return;
  if (is_answered) return dial_again();
  reactor_.overlook_event();
}

void Connector::end_beacon_check() {
  beacon_watch_.stop();
  if (beacon_socket_) reset_on_close(beacon_socket_);
  beacon_socket_.reset();
}

// Either the path passes SYNs and drops data, or the accept queue has filled just after the SYN was
// answered. A new dial tells which: a full queue leaves its SYN unanswered.
//
// The peer's first bytes usually end the wait. An acknowledgement alone is no event of epoll, so
// the socket is also polled, at intervals that double.
void Connector::await_ack() {
  constexpr Duration first_pause = std::chrono::milliseconds(1);
  const TimePoint now = Reactor::now();
  if (std::exchange(stage_, Stage::awaiting_ack) != Stage::awaiting_ack) {
    end_beacon_check();
    watch_.change(EPOLLIN);
    connected_at_ = now;
  }
  const Duration peer_timeout = reactor_.config().peer_timeout;
  const Duration round_trip = read_socket_state(socket_.get()).value_or(SocketState{}).round_trip;
  const TimePoint deadline = connected_at_ + std::max(peer_timeout / 4, 3 * round_trip);
  if (now < deadline) {
    const TimePoint next = now + std::max(now - connected_at_, first_pause);
    timeout_.start<&Connector::on_timeout>(reactor_.timers(), std::min(next, deadline), *this);
    return reactor_.overlook_event();
  }
  reset_on_close(socket_);
  if (++unacknowledged_dials_ < most_unacknowledged_dials) return dial_again();
  finish(time_out_error(peer_, peer_timeout, "the port answers, but no data got through",
                        "the firewalls on the path"));
}

void Connector::dial_again() {
  withdraw_from_flusher();
  watch_.stop();
  socket_.reset();
  if (const auto error = or_out_of_memory([&] { return start(); })) return finish(*error);
  reactor_.overlook_event();
}

void Connector::finish(const Error& error) {
  withdraw_from_flusher();
  timeout_.stop();
  watch_.stop();
  end_beacon_check();
  const Handler handler = std::move(handler_);
  handler(error.status == Status::ok ? std::move(socket_) : Descriptor(), error);
}

}  // namespace keel::detail::tcp
