// Connects by trying to write the preface: that waits, fails or succeeds just as `connect` does.
#include "transports/tcp/connector.hpp"

#include <utility>

#include "base/bytes.hpp"
#include "base/error.hpp"
#include "transports/tcp/sockets.hpp"

namespace keel::detail::tcp {

Connector::Connector(Reactor& reactor, const Address& peer, Handler handler)
    : reactor_(reactor), peer_(peer), handler_(std::move(handler)) {}

std::optional<Error> Connector::start(bool with_sentinel) {
  Token token{};
  fill_random(token);
  auto error = open(data_, with_sentinel ? Role::data : Role::lone_data, token);
  if (!error && with_sentinel) error = open(sentinel_, Role::sentinel, token);
  if (error) return error;
  timeout_.start<&Connector::on_timeout>(
      reactor_.timers(), after(Reactor::now(), reactor_.config().peer_timeout), *this);
  return std::nullopt;
}

std::optional<Error> Connector::open(Attempt& attempt, Role role, const Token& token) {
  auto socket = start_connecting(peer_);
  if (!socket) return socket.error();
  attempt.socket = std::move(socket).value();
  attempt.preface = {.role = role, .token = token};
  attempt.unwritten_bytes = sizeof(Preface);
  // On one host it is connected already, and the acceptor need not wait for this worker's poll.
  write_preface(attempt);
  return attempt.watch.start<&Connector::on_ready>(reactor_, attempt.socket.get(), EPOLLOUT, *this);
}

void Connector::write_preface(Attempt& attempt) {
  if (attempt.unwritten_bytes == 0 || error_) return;
  const ConstBytes rest = bytes_of(attempt.preface).last(attempt.unwritten_bytes);
  const auto count = retry_interrupted(
      [&] { return send(attempt.socket.get(), rest.data(), rest.size(), MSG_NOSIGNAL); });
  if (count >= 0) {
    attempt.unwritten_bytes -= static_cast<std::size_t>(count);
  } else if (errno == ECONNRESET || errno == EPIPE) {
    attempt.unwritten_bytes = 0;  // it was established, and reading it tells why it has ended
  } else if (errno != EAGAIN) {
    error_ = connect_error(peer_, errno);
  }
}

// True once the outcome is known.
bool Connector::advance() {
  for (Attempt* attempt : {&data_, &sentinel_}) {
    write_preface(*attempt);
    if (attempt->unwritten_bytes == 0) attempt->watch.stop();
  }
  return error_ || data_.unwritten_bytes + sentinel_.unwritten_bytes == 0;
}

void Connector::on_ready(std::uint32_t /*events*/) {
  if (advance()) finish();
}

void Connector::on_timeout() {
  // It may be this worker that was away, and not the peer.
  if (!advance()) {
    error_ = make_error(
        Status::unreachable,
        "cannot connect to {}: no answer within {:g} s (the setting peer_timeout); check the "
        "route, the firewall, and that the peer accepts connections",
        to_string(peer_), std::chrono::duration<double>(reactor_.config().peer_timeout).count());
  }
  finish();
}

void Connector::finish() {
  timeout_.stop();
  data_.watch.stop();
  sentinel_.watch.stop();
  const Handler handler = std::move(handler_);
  if (error_) return handler(*error_);
  handler(Connections{std::move(data_.socket), std::move(sentinel_.socket)});
}

}  // namespace keel::detail::tcp
