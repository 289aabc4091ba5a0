// The packed worker address.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "base/bytes.hpp"
#include "base/crypto.hpp"
#include "keel/worker.hpp"
#include "transports/transport.hpp"

namespace keel::detail {

/// How one transport finds a worker.
struct Locator {
  TransportId transport;
  Bytes bytes;
};

struct Identity {
  Token incarnation{};  // tells this worker from every other, and from its own restarts
  Token secret{};       // whoever knows it may connect
};

struct UnpackedAddress {
  Identity identity;
  std::vector<Locator> locators;
};

[[nodiscard]] Address pack_address(const UnpackedAddress& address);
Result<UnpackedAddress> unpack_address(ConstBytes packed);

void append_locators(Bytes& to, const std::vector<Locator>& locators);
/// Transports that this build does not know are kept, and never used.
[[nodiscard]] std::optional<std::vector<Locator>> read_locators(ConstBytes bytes);

}  // namespace keel::detail
