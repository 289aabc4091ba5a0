// The packed worker address.
#pragma once

#include <optional>
#include <vector>

#include "base/bytes.hpp"
#include "base/crypto.hpp"
#include "keel/worker.hpp"
#include "transports/transport.hpp"

namespace keel::detail {

/// One transport's part of a worker's address, like an interface address in UCX.
struct Locator {
  TransportId transport;
  Bytes bytes;
  bool is_short = false;  // made by `Transport::shorten`

  bool operator==(const Locator&) const = default;
};

struct Identity {
  Token incarnation{};  // tells this worker from every other, and from its own restarts
  Token secret{};       // whoever knows it may connect
};

/// The incarnation is a hash of the secret, so that a short address need hold only that.
[[nodiscard]] Identity identity_of(const Token& secret);

struct UnpackedAddress {
  Identity identity;
  std::vector<Locator> locators;
};

[[nodiscard]] Address pack_address(const UnpackedAddress& address);
/// Each of `transports` in turn takes what it needs of the room that is left.
Result<Address> pack_short_address(const Identity& identity, const std::vector<Locator>& locators,
                                   std::span<Transport* const> transports);
/// Reads either form.
Result<UnpackedAddress> unpack_address(ConstBytes packed);

/// A whole address, without what `restore_address` can work out again.
[[nodiscard]] Bytes abridge_address(ConstBytes packed);
[[nodiscard]] Address restore_address(const Token& incarnation, ConstBytes abridged);

void append_locators(Bytes& to, const std::vector<Locator>& locators);
/// Transports that this build does not know are kept, and never used.
[[nodiscard]] std::optional<std::vector<Locator>> read_locators(ConstBytes bytes);

/// A worker's name in logs and error texts, such as "worker 5f3a09c1".
[[nodiscard]] std::string worker_name(const Token& incarnation);
/// The digits of that name.
[[nodiscard]] std::string worker_id(const Token& incarnation);

}  // namespace keel::detail
