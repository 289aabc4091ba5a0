// The names of endpoints: a worker's short address, or the "host:port" at which to ask for one.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <string_view>

#include "keel/worker.hpp"
#include "ofi/service.hpp"

namespace keel::ofi {

using Name = std::array<std::byte, short_address_bytes>;

[[nodiscard]] Name read_name(const void* bytes) noexcept;
/// Copies as much as `*size_bytes` allows, and sets that to the full size. Returns whether it fit.
bool write_name(const Name& name, void* bytes, std::size_t* size_bytes) noexcept;

/// The name of a service. Nothing if `host_port` is too long for one.
[[nodiscard]] std::optional<Name> name_of(std::string_view host_port);
/// The same, with an IP address in the place of a host name that is too long.
[[nodiscard]] std::optional<Name> name_of(const Service& service);
/// The "host:port" of such a name; empty for any other.
[[nodiscard]] std::string host_port_of(const Name& name);

/// A printable form, which never shows the secret in an address.
[[nodiscard]] std::string to_string(const Name& name);

}  // namespace keel::ofi
