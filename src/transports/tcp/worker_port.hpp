// The port at which a worker's address is reached, and the locator that leads to it.
#pragma once

#include <memory>
#include <vector>

#include "transports/tcp/acceptor.hpp"
#include "transports/tcp/locator.hpp"

namespace keel::detail::tcp {

class WorkerPort : NonMovable {
 public:
  WorkerPort(LaneCommons& commons, Acceptor::AllPending& all_pending)
      : commons_(commons), config_(commons.reactor.config()), all_pending_(all_pending) {}

  /// As `Transport::serve`: it opens the port once, and describes the host anew each time.
  Result<Bytes> serve(LaneAcceptor take_lane);
  /// The short form of the latest locator.
  [[nodiscard]] Bytes shorten(std::size_t room_bytes) const;
  /// Null until `serve` has opened it.
  [[nodiscard]] const Acceptor* acceptor() const noexcept { return acceptor_.get(); }
  void close() {
    if (acceptor_) acceptor_->close();
  }

 private:
  [[nodiscard]] std::optional<Error> open(std::span<const Address> addresses,
                                          LaneAcceptor take_lane);
  void follow_interfaces(std::span<const Address> addresses);
  [[nodiscard]] std::vector<Address> reachable(std::vector<Address> addresses) const;
  void warn_of_omissions(std::string_view form, const Locator& kept) const;

  LaneCommons& commons_;
  const Config& config_;
  Acceptor::AllPending& all_pending_;
  std::unique_ptr<Acceptor> acceptor_;
  std::vector<Address> advertised_;
  Locator latest_;  // with all addresses, whether they fit or not
};

}  // namespace keel::detail::tcp
