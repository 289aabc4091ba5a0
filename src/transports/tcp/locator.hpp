// The TCP *locator*, which is the TCP part of a worker's address, and the choice of routes to it.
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
  /// The best first. The host's own addresses, of which there is at least one in a locator that is
  /// to be packed, all have the same port.
  std::vector<Address> addresses;
  /// How many at the front come from the setting `tcp_advertise`. Each has a port of its own.
  std::size_t advertised_count = 0;
  /// How many at the front are likely to work. These get room first. The count is not packed.
  std::size_t likely_count = SIZE_MAX;
};

/// Keeps the best `max_locator_addresses`, with room for both families.
[[nodiscard]] Locator fit_locator(const Locator& locator);
/// Packs what `fit_locator` keeps.
[[nodiscard]] Bytes pack_locator(const Locator& locator);
Result<Locator> parse_locator(ConstBytes bytes);

/// Keeps 127.0.0.1 and the best addresses that fit, with room for both families. Empty if none fit.
[[nodiscard]] Bytes pack_short_locator(const Locator& locator, std::size_t room_bytes);
/// A short locator holds only the start of its host's identity, enough to compare it with `here`.
Result<Locator> parse_short_locator(ConstBytes bytes, const Host& here);

/// The addresses at which to try `peer` from `here`, best first; or why there is none.
Result<std::vector<Address>> choose_addresses(const Locator& peer, const Host& here);

}  // namespace keel::detail::tcp
