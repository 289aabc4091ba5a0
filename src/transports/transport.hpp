// A transport: the way in which one kind of lane is made.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/bytes.hpp"
#include "base/non_movable.hpp"
#include "transports/lane.hpp"

namespace keel::detail {

/// Names a transport inside a packed address.
enum class TransportId : std::uint8_t { shm = 1, tcp = 2, sim = 3 };

/// One way to try to reach a peer.
struct Route {
  Bytes target;      // only the transport that made it can read it
  std::string name;  // for messages, such as "tcp 10.0.0.7:4000"
};

/// Takes an incoming lane, and sets its sink. Called only from `Platform::poll`; it may destroy no
/// lane and no `Port`, and it does not throw.
using LaneAcceptor = std::function<void(std::unique_ptr<Lane>)>;

/// An open `host:port`. Destroy it outside `Platform::poll`.
class Port : public Retirable {
 public:
  [[nodiscard]] virtual std::uint16_t number() const = 0;
  /// Frees the port at once, and stops calling the acceptor. It may be called from anywhere.
  virtual void close() = 0;
};

/// A name being resolved. Destroying it, from anywhere, abandons it and never blocks.
class Lookup : NonMovable {
 public:
  virtual ~Lookup() = default;
};

using LookupHandler = std::function<void(Result<std::vector<Route>>)>;

class Transport : NonMovable {
 public:
  virtual ~Transport() = default;

  [[nodiscard]] virtual TransportId id() const = 0;
  [[nodiscard]] virtual std::string_view name() const = 0;

  /// Returns the present locator, which goes into the address. The first call starts accepting
  /// lanes for the worker, and later ones ignore `acceptor`.
  virtual Result<Bytes> serve(LaneAcceptor acceptor) = 0;
  /// The ways to reach the owner of an untrusted locator, best first; or why there is none.
  virtual Result<std::vector<Route>> routes(ConstBytes locator) = 0;
  /// What fits of this worker's own locator into `room_bytes`; nothing if that would be no use.
  [[nodiscard]] virtual Bytes shorten(ConstBytes locator, std::size_t room_bytes) const {
    return locator.size() <= room_bytes ? Bytes(locator.begin(), locator.end()) : Bytes();
  }
  /// Like `routes`, for what `shorten` has made.
  virtual Result<std::vector<Route>> routes_from_short(ConstBytes locator) {
    return routes(locator);
  }
  /// Starts connecting. The lane reports `on_writable` or `on_failure`.
  virtual Result<std::unique_ptr<Lane>> dial(const Route& route) = 0;
  /// Returns once each store that a peer had begun in this worker's mapped memory has landed, or
  /// will check again that its region is live. It waits for no stopped peer.
  virtual void quiesce_stores() noexcept {}
};

/// A transport that also knows `host:port`.
class PortTransport : public Transport {
 public:
  virtual Result<std::unique_ptr<Port>> listen(std::string_view host_port,
                                               LaneAcceptor acceptor) = 0;
  /// Fails at once if the text is malformed. Otherwise calls `handler` once, from `Platform::poll`.
  virtual Result<std::unique_ptr<Lookup>> resolve(std::string_view host_port,
                                                  LookupHandler handler) = 0;
};

}  // namespace keel::detail
