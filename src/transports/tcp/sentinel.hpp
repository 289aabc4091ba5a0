// A lane's second connection. It stays idle, so the kernel can tell a silent peer from a slow one.
#pragma once

#include <cstdint>
#include <functional>

#include "base/crypto.hpp"
#include "base/list.hpp"
#include "transports/reactor.hpp"

namespace keel::detail::tcp {

/// An acceptor lists it while it waits for its connection.
class Sentinel : Pinned, public ListHook<Sentinel> {
 public:
  enum class Alarm : std::uint8_t {
    silence,  // the peer's kernel does not answer
    refused,  // the peer has no descriptor for this connection
  };
  /// Called at most once, from `Reactor::poll`. It may not destroy this object.
  using Handler = std::function<void(Alarm)>;

  Sentinel(Reactor& reactor, const Token& token, Handler handler);

  [[nodiscard]] const Token& token() const noexcept { return token_; }
  /// Takes the connection, whose preface has been dealt with.
  [[nodiscard]] std::optional<Error> attach(Descriptor socket);

 private:
  void on_ready(std::uint32_t events);

  Reactor& reactor_;
  Token token_;
  Handler handler_;
  Descriptor socket_;
  Watch watch_;
};

}  // namespace keel::detail::tcp
