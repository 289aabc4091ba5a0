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

Descriptor make_spare() {
  return Descriptor::open([] { return eventfd(0, EFD_CLOEXEC); });
}

}  // namespace

ListeningSocket::ListeningSocket(Reactor& reactor, ConstBytes refusal, Handler handler)
    : reactor_(reactor), refusal_(refusal), handler_(std::move(handler)) {}

std::optional<Error> ListeningSocket::start(Descriptor socket) {
  socket_ = std::move(socket);
  spare_ = make_spare();
  if (!spare_) return system_error("cannot reserve a descriptor for a listener", errno);
  return watch_.start<&ListeningSocket::on_ready>(reactor_, socket_.get(), EPOLLIN, *this);
}

void ListeningSocket::close() noexcept {
  pause_.stop();
  watch_.stop();
  socket_.reset();
  spare_.reset();
}

Descriptor ListeningSocket::accept_one() const {
  return Descriptor::open(
      [&] { return accept4(socket_.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC); });
}

void ListeningSocket::on_ready(std::uint32_t /*events*/) {
  for (int count = 0; count < accepts_per_turn && socket_; ++count) {
    Descriptor connection = accept_one();
    if (connection) {
      handler_(std::move(connection));
    } else if (errno == EAGAIN) {
      return;
    } else if (errno == EMFILE || errno == ENFILE || errno == ENOMEM || errno == ENOBUFS) {
      return refuse_one(errno);
    }
    // Any other error belongs to one connection, which has gone already.
  }
}

void ListeningSocket::refuse_one(int code) {
  spare_.reset();
  Descriptor connection = accept_one();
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
    watch_.change(0);
    pause_.start<&ListeningSocket::resume>(reactor_.timers(), Reactor::now() + pause_time, *this);
  }
  spare_ = make_spare();
}

void ListeningSocket::resume() { watch_.change(EPOLLIN); }

}  // namespace keel::detail
