// Connects by trying to write the preface: that waits, fails or succeeds just as `connect` does.
#include "transports/tcp/connector.hpp"

#include <poll.h>

#include <algorithm>
#include <utility>

#include "base/bytes.hpp"
#include "base/error.hpp"
#include "transports/tcp/beacon.hpp"
#include "transports/tcp/sockets.hpp"

namespace keel::detail::tcp {
namespace {

bool is_established(const Descriptor& socket) {
  pollfd entry{socket.get(), POLLOUT, 0};
  return poll(&entry, 1, 0) == 1 && entry.revents == POLLOUT;
}

}  // namespace

Connector::Connector(Reactor& reactor, Flusher& flusher, const Address& peer, Handler handler)
    : reactor_(reactor), flusher_(flusher), peer_(peer), handler_(std::move(handler)) {}

Connector::~Connector() {
  withdraw_from_flusher();
  end_probe();
}

std::optional<Error> Connector::start() {
  auto socket = start_connecting(peer_);
  if (!socket) return socket.error();
  socket_ = std::move(socket).value();
  const Preface preface{.role = Role::data,
                        .features = Preface::knows_heartbeats,
                        .source_port = local_address(socket_).port,
                        .target_port = peer_.port};
  std::ranges::copy(bytes_of(preface), opening_.begin());
  written_bytes_ = 0;
  stage_ = Stage::dialing;
  next_write_ = dialed_at_ = Reactor::now();
  auto error = watch_.start<&Connector::on_ready>(reactor_, socket_.get(), EPOLLOUT, *this);
  if (error) return error;
  timeout_.start<&Connector::on_timeout>(reactor_.timers(),
                                         dialed_at_ + reactor_.config().peer_timeout / 4, *this);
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
  add_to_opening(bytes_of(Prefix{static_cast<std::uint32_t>(frame_bytes), Kind::frame}));
  add_to_opening(head);
  for (const ConstBytes piece : payload) add_to_opening(piece);
  write_soon();
  return true;
}

void Connector::add_to_opening(ConstBytes bytes) {
  copy_bytes(opening_.data() + opening_bytes_, bytes.data(), bytes.size());
  opening_bytes_ += bytes.size();
}

// The flusher's mutex is held. On one host, the socket is connected already.
void Connector::write_soon() {
  write_opening();
  if (!has_outcome() && !is_listed<Flushable>(*this)) flusher_.add(*this);
}

// Thousands may wait for dead hosts, so each tries ever less often.
void Connector::write_held() {
  constexpr std::chrono::milliseconds longest_pause{100};
  const TimePoint now = Reactor::now();
  if (now < next_write_) return;
  next_write_ = now + std::min<Duration>((now - dialed_at_) / 4, longest_pause);
  write_opening();
}

// The flusher's mutex is held.
void Connector::write_opening() {
  if (has_outcome()) return;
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
  if (has_outcome()) flusher_.remove(*this);
}

// True once the outcome is known. The flusher has then let go.
bool Connector::is_settled() {
  const std::lock_guard lock(flusher_.mutex());
  write_opening();
  return has_outcome();
}

void Connector::withdraw_from_flusher() {
  const std::lock_guard lock(flusher_.mutex());
  flusher_.remove(*this);
}

void Connector::on_ready(std::uint32_t /*events*/) {
  if (is_settled()) conclude();
}

// Each stage is timed from its own start, since it may be this worker that was away.
void Connector::on_timeout() {
  if (is_settled()) return conclude();
  if (stage_ == Stage::dialing) return start_probe();
  if (probe_ && is_established(probe_)) return on_probe_ready(EPOLLOUT);
  if (probe_error_) return finish(copy_error(*probe_error_));
  finish(make_error(Status::unreachable,
                    "cannot connect to {}: no answer within {:g} s (the setting peer_timeout); "
                    "check the route, the firewall, and the peer's setting tcp_ports",
                    peer_, std::chrono::duration<double>(reactor_.config().peer_timeout).count()));
}

void Connector::start_probe() {
  reactor_.overlook_event();
  stage_ = Stage::probing;
  timeout_.start<&Connector::on_timeout>(
      reactor_.timers(), Reactor::now() + reactor_.config().peer_timeout * 3 / 4, *this);
  const bool has_memory = try_allocating([&] {
    auto probe = start_connecting(peer_, probe_segment_bytes);
    if (!probe) {
      probe_error_ = probe.error();
      return;
    }
    probe_ = std::move(probe).value();
    probe_error_ =
        probe_watch_.start<&Connector::on_probe_ready>(reactor_, probe_.get(), EPOLLOUT, *this);
  });
  if (!has_memory) probe_error_ = out_of_memory();
}

// The kernel's retries of the SYN back off and then end, so a live peer gets a new one.
void Connector::on_probe_ready(std::uint32_t /*events*/) {
  const bool is_answered = is_established(probe_);
  end_probe();
  withdraw_from_flusher();
  if (is_settled()) return conclude();
  if (is_answered) {
    watch_.stop();
    socket_.reset();
    std::optional<Error> error;
    if (!try_allocating([&] { error = start(); })) error = out_of_memory();
    if (error) return finish(*error);
  }
  reactor_.overlook_event();
}

void Connector::end_probe() {
  probe_watch_.stop();
  if (probe_) reset_on_close(probe_);
  probe_.reset();
}

void Connector::conclude() {
  finish(error_code_ == 0 ? Error{} : connect_error(peer_, error_code_));
}

void Connector::finish(const Error& error) {
  withdraw_from_flusher();
  timeout_.stop();
  watch_.stop();
  end_probe();
  const Handler handler = std::move(handler_);
  handler(error.status == Status::ok ? std::move(socket_) : Descriptor(), error);
}

}  // namespace keel::detail::tcp
