// A name for a service is text, padded with zeros.
#include "ofi/name.hpp"

#include <rdma/fabric.h>

#include <algorithm>
#include <cstring>
#include <functional>

namespace keel::ofi {
namespace {

static_assert(sizeof(Name) <= FI_NAME_MAX);

std::string_view text_of(const Name& name) {
  return {reinterpret_cast<const char*>(name.data()), name.size()};
}

}  // namespace

Name read_name(const void* bytes) noexcept {
  Name name;
  std::memcpy(name.data(), bytes, name.size());
  return name;
}

bool write_name(const Name& name, void* bytes, std::size_t* size_bytes) noexcept {
  const std::size_t room_bytes = bytes == nullptr ? 0 : std::min(*size_bytes, name.size());
  std::copy_n(name.begin(), room_bytes, static_cast<std::byte*>(bytes));
  *size_bytes = name.size();
  return room_bytes == name.size();
}

std::optional<Name> name_of(const Service& service) {
  const std::optional<Name> name = name_of(service.host_port);
  return name || service.sockets.empty() ? name : name_of(service.sockets.front());
}

std::optional<Name> name_of(std::string_view host_port) {
  const std::string text = std::string(scheme).append(host_port);
  Name name{};
  if (text.size() > name.size()) return std::nullopt;
  std::memcpy(name.data(), text.data(), text.size());
  return name;
}

std::string host_port_of(const Name& name) {
  std::string_view text = text_of(name);
  if (!text.starts_with(scheme)) return {};
  text.remove_prefix(scheme.size());
  return std::string(text.substr(0, text.find('\0')));
}

std::string to_string(const Name& name) {
  const std::string host_port = host_port_of(name);
  if (!host_port.empty()) return std::string(scheme) + host_port;
  const auto digest = static_cast<std::uint32_t>(std::hash<std::string_view>()(text_of(name)));
  return std::string(scheme) + "worker-" + std::to_string(digest);
}

}  // namespace keel::ofi
