// Judges what the end of a sentinel connection proves.
#include "transports/tcp/sentinel.hpp"

#include <sys/socket.h>

#include <utility>

#include "transports/tcp/sockets.hpp"
#include "transports/tcp/wire.hpp"

namespace keel::detail::tcp {

Sentinel::Sentinel(Reactor& reactor, const Token& token, Handler handler)
    : reactor_(reactor), token_(token), handler_(std::move(handler)) {}

std::optional<Error> Sentinel::attach(Descriptor socket) {
  unlist(*this);
  socket_ = std::move(socket);
  set_up_sentinel_socket(socket_, reactor_.config().peer_timeout);
  return watch_.start<&Sentinel::on_ready>(reactor_, socket_.get(), EPOLLIN, *this);
}

void Sentinel::on_ready(std::uint32_t /*events*/) {
  Prefix prefix{};
  const auto count =
      retry_interrupted([&] { return recv(socket_.get(), &prefix, sizeof prefix, 0); });
  const int code = count < 0 ? errno : 0;
  if (code == EAGAIN) return;
  watch_.stop();
  socket_.reset();
  if (prefix == refusal) return handler_(Alarm::refused);
  // A hang-up proves nothing: a peer that closes both connections may still have data on its way.
  if (code != 0 && code != ECONNRESET && code != EPIPE) handler_(Alarm::silence);
}

}  // namespace keel::detail::tcp
