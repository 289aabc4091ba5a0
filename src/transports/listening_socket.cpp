// The accept loop that the socket-based transports share.
#include "transports/listening_socket.hpp"

#include <sys/eventfd.h>
#include <sys/socket.h>

#include <chrono>
#include <utility>

#include "base/error.hpp"
#include "base/log.hpp"

namespace keel::detail {
namespace {

constexpr int accepts_per_turn = 32;
constexpr std::chrono::milliseconds pause_time{50};
constexpr std::chrono::seconds time_between_warnings{10};

Descriptor make_spare() noexcept {
  return Descriptor::open([] { return eventfd(0, EFD_CLOEXEC); });
}

}  // namespace

ListeningSocket::ListeningSocket(Reactor& reactor, ConstBytes refusal, Handler handler,
                                 Evictor evictor)
    : reactor_(reactor),
      refusal_(refusal),
      handler_(std::move(handler)),
      evictor_(std::move(evictor)) {}

std::optional<Error> ListeningSocket::start(Descriptor socket, Descriptor second) {
  sources_[0].socket = std::move(socket);
  sources_[1].socket = std::move(second);
  spare_ = make_spare();
  if (!spare_) return system_error("cannot reserve a descriptor for a listener", errno);
  for (Source& each : sources_) {
    if (!each.socket) continue;
    auto error = each.watch.start<&Source::on_ready>(reactor_, each.socket.get(), EPOLLIN, each);
    if (error) return error;
  }
  return std::nullopt;
}

void ListeningSocket::close() noexcept {
  pause_.stop();
  for (Source& each : sources_) {
    each.watch.stop();
    each.socket.reset();
  }
  spare_.reset();
}

Descriptor ListeningSocket::Source::accept_one() const noexcept {
  return Descriptor::open(
      [&] { return accept4(socket.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC); });
}

void ListeningSocket::accept_from(Source& source) {
  bool is_client_waiting = true;  // `accept` reports a lack of descriptors even if none is
  for (int count = 0; count < accepts_per_turn && source.socket; ++count) {
    Descriptor connection = source.accept_one();
    const int code = errno;
    if (connection) {
      is_client_waiting = false;
      handler_(std::move(connection));
    } else if (code == EAGAIN) {
      return;
    } else if (code == EMFILE || code == ENFILE || code == ENOMEM || code == ENOBUFS) {
      if (!is_client_waiting) return;
      if (!evictor_ || !evictor_()) return refuse_one(source, code);
    }
    // Any other error belongs to one connection, which has gone already.
  }
}

void ListeningSocket::refuse_one(Source& source, int code) {
  spare_.reset();
  Descriptor connection = source.accept_one();
  if (connection) {
    send(connection.get(), refusal_.data(), refusal_.size(), MSG_NOSIGNAL);
    connection.reset();
    ++reactor_.counters().accepts_refused;
    if (Reactor::now() >= next_warning_) {
      next_warning_ = Reactor::now() + time_between_warnings;
      log(reactor_.config().log_level, LogLevel::warning,
          system_error("refused a connection", code).message);
    }
  } else if (errno != EAGAIN) {
    // The client stays queued, and would keep the socket readable for ever.
    source.watch.change(0);
    pause_.start<&ListeningSocket::resume>(reactor_.timers(), Reactor::now() + pause_time, *this);
  }
  spare_ = make_spare();
}

void ListeningSocket::resume() {
  for (Source& each : sources_) each.watch.change(EPOLLIN);
}

}  // namespace keel::detail
