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

/// The addresses at which to try `peer` from `here`, best first; or why there is none.
Result<std::vector<Address>> choose_addresses(const Locator& peer, const Host& here);

}  // namespace keel::detail::tcp
