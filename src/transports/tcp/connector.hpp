// Makes the connections of an outgoing lane, and writes their prefaces.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>

#include "transports/reactor.hpp"
#include "transports/tcp/address.hpp"
#include "transports/tcp/wire.hpp"

namespace keel::detail::tcp {

struct Connections {
  Descriptor data;
  Descriptor sentinel;  // empty if the lane has none
};

class Connector : Pinned {
 public:
  /// Called once, from `Reactor::poll`. It may destroy this object.
  using Handler = std::function<void(Result<Connections>)>;

  Connector(Reactor& reactor, const Address& peer, Handler handler);

  [[nodiscard]] std::optional<Error> start(bool with_sentinel);

 private:
  struct Attempt {
    Descriptor socket;
    Watch watch;
    Preface preface;
    std::size_t unwritten_bytes = 0;
  };

  [[nodiscard]] std::optional<Error> open(Attempt& attempt, Role role, const Token& token);
  void write_preface(Attempt& attempt);
  [[nodiscard]] bool advance();
  void on_ready(std::uint32_t events);
  void on_timeout();
  void finish();

  Reactor& reactor_;
  Address peer_;
  Handler handler_;
  Attempt data_;
  Attempt sentinel_;
  std::optional<Error> error_;
  Timer timeout_;
};

}  // namespace keel::detail::tcp
