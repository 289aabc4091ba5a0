// The TCP part of a worker's address, and the choice of routes to it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "base/bytes.hpp"
#include "transports/tcp/host.hpp"

namespace keel::detail::tcp {

inline constexpr std::size_t max_locator_addresses = 32;

struct Locator {
  Token host{};
  std::vector<Address> addresses;  // at least one, and all with the same port
};

/// Keeps the first `max_locator_addresses`.
[[nodiscard]] Bytes pack_locator(const Locator& locator);
Result<Locator> parse_locator(ConstBytes bytes);

/// Keeps the addresses that fit: 127.0.0.1, then IPv4, then IPv6. Empty if none does.
[[nodiscard]] Bytes pack_short_locator(const Locator& locator, std::size_t room_bytes);
/// It holds only the start of its host's identity, which is enough to tell whether that is `here`.
Result<Locator> parse_short_locator(ConstBytes bytes, const Host& here);

/// The addresses at which to try `peer` from `here`, best first; or why there is none.
Result<std::vector<Address>> choose_addresses(const Locator& peer, const Host& here);

}  // namespace keel::detail::tcp
