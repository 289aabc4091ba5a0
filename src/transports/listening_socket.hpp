// Accepts connections from a listening socket, also when the process is out of descriptors.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <optional>

#include "base/descriptor.hpp"
#include "base/timers.hpp"
#include "transports/reactor.hpp"
#include "util/non_movable.hpp"

namespace keel::detail {

class ListeningSocket : NonMovable {
 public:
  /// Gets each connection, non-blocking. It may call `close`, but not destroy this object.
  using Handler = std::function<void(Descriptor)>;
  /// Closes a connection that matters less than a new one, and returns false if there is none. It
  /// may do what the handler may. Neither throws.
  using Evictor = std::function<bool()>;

  /// `refusal` is written to a client for which there is no descriptor, so that it can report why.
  /// Its memory must outlive this object.
  ListeningSocket(Reactor& reactor, ConstBytes refusal, Handler handler, Evictor evictor = {});

  /// Takes a non-blocking socket that is listening already, and perhaps a second one.
  [[nodiscard]] std::optional<Error> start(Descriptor socket, Descriptor second = {});
  void close() noexcept;

 private:
  struct Source {
    void on_ready(std::uint32_t /*events*/) { owner.accept_from(*this); }
    [[nodiscard]] Descriptor accept_one() const noexcept;

    ListeningSocket& owner;
    Descriptor socket{};
    Watch watch{};
  };

  void accept_from(Source& source);
  void refuse_one(Source& source, int code);
  void resume();

  Reactor& reactor_;
  ConstBytes refusal_;
  Handler handler_;
  Evictor evictor_;
  std::array<Source, 2> sources_{{{*this}, {*this}}};
  Descriptor spare_;  // closed for a moment, to accept a client that must be refused
  Timer pause_;
  TimePoint next_warning_;
};

}  // namespace keel::detail
