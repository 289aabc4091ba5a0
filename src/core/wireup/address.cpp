// Packs and checks addresses: the identity, and then the locators.
#include "core/wireup/address.hpp"

#include <algorithm>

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

struct ShortAddress {
  std::uint8_t magic = 'k';
  std::uint8_t version = 1;
  Token secret{};
  std::array<std::byte, 44> locators{};  // a `ShortLocatorHead` before each, and zeros after all
  std::array<std::byte, 2> checksum{};

  [[nodiscard]] std::array<std::byte, 2> true_checksum() const {
    const Token hash = keyed_hash({}, {bytes_of(*this).first(offsetof(ShortAddress, checksum))});
    return {hash[0], hash[1]};
  }
};
static_assert(sizeof(ShortAddress) == short_address_bytes);

struct ShortLocatorHead {
  TransportId transport;
  std::uint8_t size_bytes;
};
static_assert(sizeof(ShortLocatorHead) == 2);

Result<UnpackedAddress> unpack_short(const ShortAddress& packed) {
  if (packed.checksum != packed.true_checksum())
    return damaged(address_format, "its checksum is wrong");
  if (packed.version != ShortAddress().version) {
    return Error{Status::unsupported, "the short worker address has a later format; upgrade Keel"};
  }
  UnpackedAddress address{identity_of(packed.secret), {}};
  Reader reader(packed.locators);
  for (ShortLocatorHead head{}; reader.read(head) && head.size_bytes > 0;) {
    ConstBytes body;
    if (!reader.read(body, head.size_bytes))
      return damaged(address_format, "a locator is cut short");
    address.locators.push_back({head.transport, Bytes(body.begin(), body.end()), true});
  }
  return address;
}

}  // namespace

Identity identity_of(const Token& secret) {
  return {keyed_hash(secret, {bytes_of("incarnation")}), secret};
}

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

// The first byte tells the two forms apart.
Bytes abridge_address(ConstBytes packed) {
  const Result<ConstBytes> body = unseal(address_format, packed);
  Bytes abridged{body ? std::byte{1} : std::byte{0}};
  static_assert(offsetof(Identity, incarnation) == 0);
  append(abridged, body ? body->subspan(sizeof(Token)) : packed);
  return abridged;
}

Address restore_address(const Token& incarnation, ConstBytes abridged) {
  if (abridged.front() == std::byte{0}) return {abridged.begin() + 1, abridged.end()};
  Bytes body(incarnation.begin(), incarnation.end());
  append(body, abridged.subspan(1));
  return seal(address_format, body);
}

Result<Address> pack_short_address(const Identity& identity, const std::vector<Locator>& locators,
                                   std::span<Transport* const> transports) {
  ShortAddress packed{.secret = identity.secret};
  Bytes all;
  for (const Transport* transport : transports) {
    const auto locator = std::ranges::find(locators, transport->id(), &Locator::transport);
    const std::size_t used_bytes = all.size() + sizeof(ShortLocatorHead);
    if (locator == locators.end() || used_bytes >= packed.locators.size()) continue;
    const Bytes body = transport->shorten(locator->bytes, packed.locators.size() - used_bytes);
    if (body.empty()) continue;
    const ShortLocatorHead head{transport->id(), static_cast<std::uint8_t>(body.size())};
    append(all, bytes_of(head));
    append(all, body);
  }
  if (all.empty()) {
    return Error{Status::unsupported, "none of this worker's transports fits a short address"};
  }
  std::ranges::copy(all, packed.locators.begin());
  packed.checksum = packed.true_checksum();
  return Address(bytes_of(packed).begin(), bytes_of(packed).end());
}

Result<UnpackedAddress> unpack_address(ConstBytes packed) {
  ShortAddress short_form;
  if (packed.data() != nullptr && Reader(packed).read_last(short_form) &&
      short_form.magic == ShortAddress().magic) {
    return unpack_short(short_form);
  }
  const Result<ConstBytes> body = unseal(address_format, packed);
  if (!body) return body.error();
  Reader reader(body.value());
  Identity identity;
  if (!reader.read(identity)) return damaged(address_format, "it is cut short");
  auto locators = read_locators(reader.rest());
  if (!locators) return damaged(address_format, "a locator is cut short");
  return UnpackedAddress{identity, std::move(*locators)};
}

std::string worker_id(const Token& incarnation) {
  std::uint32_t prefix = 0;
  (void)Reader(incarnation).read(prefix);
  return fmt::format("{:08x}", prefix);
}

std::string worker_name(const Token& incarnation) { return "worker " + worker_id(incarnation); }

}  // namespace keel::detail
