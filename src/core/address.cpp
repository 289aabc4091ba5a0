// Packs and checks addresses: the identity, and then the locators.
#include "core/address.hpp"

#include "base/packed.hpp"

namespace keel::detail {
namespace {

constexpr PackedFormat address_format{.magic = 0x414b,  // "KA"
                                      .version = 1,
                                      .name = "worker address",
                                      .source = "Worker::address()",
                                      .when_damaged = Status::invalid_argument};

static_assert(sizeof(Identity) == 32);

struct LocatorHead {
  TransportId transport;
  std::uint8_t reserved;
  std::uint16_t size_bytes;
};
static_assert(sizeof(LocatorHead) == 4);

}  // namespace

void append_locators(Bytes& to, const std::vector<Locator>& locators) {
  for (const Locator& locator : locators) {
    const LocatorHead head{locator.transport, 0, static_cast<std::uint16_t>(locator.bytes.size())};
    append(to, bytes_of(head));
    append(to, locator.bytes);
  }
}

std::optional<std::vector<Locator>> read_locators(ConstBytes bytes) {
  std::vector<Locator> locators;
  Reader reader(bytes);
  while (!reader.rest().empty()) {
    LocatorHead head{};
    ConstBytes body;
    if (!reader.read(head) || !reader.read(body, head.size_bytes)) return std::nullopt;
    locators.push_back({head.transport, Bytes(body.begin(), body.end())});
  }
  return locators;
}

Address pack_address(const UnpackedAddress& address) {
  Bytes body;
  append(body, bytes_of(address.identity));
  append_locators(body, address.locators);
  return seal(address_format, body);
}

Result<UnpackedAddress> unpack_address(ConstBytes packed) {
  const Result<ConstBytes> body = unseal(address_format, packed);
  if (!body) return body.error();
  Reader reader(body.value());
  Identity identity;
  if (!reader.read(identity)) return damaged(address_format, "it is cut short");
  auto locators = read_locators(reader.rest());
  if (!locators) return damaged(address_format, "a locator is cut short");
  return UnpackedAddress{identity, std::move(*locators)};
}

}  // namespace keel::detail
