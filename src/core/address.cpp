// Packs and checks addresses: a head, the locators, and a checksum of both.
#include "core/address.hpp"

#include <algorithm>

#include "base/error.hpp"

namespace keel::detail {
namespace {

constexpr std::uint16_t address_magic = 0x414b;  // "KA"
constexpr std::uint16_t address_version = 1;
constexpr std::size_t checksum_bytes = 8;

struct AddressHead {
  std::uint16_t magic;
  std::uint16_t version;
  std::uint32_t size_bytes;  // of the whole address
  Identity identity;
};
static_assert(sizeof(AddressHead) == 40);

struct LocatorHead {
  TransportId transport;
  std::uint8_t reserved;
  std::uint16_t size_bytes;
};
static_assert(sizeof(LocatorHead) == 4);

Error damaged(std::string_view how) {
  return make_error(Status::invalid_argument,
                    "the worker address is damaged: {}; pass the bytes of Worker::address() whole",
                    how);
}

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
  Bytes locators;
  append_locators(locators, address.locators);
  const std::size_t size_bytes = sizeof(AddressHead) + locators.size() + checksum_bytes;
  const AddressHead head{address_magic, address_version, static_cast<std::uint32_t>(size_bytes),
                         address.identity};
  Address packed;
  packed.reserve(size_bytes);
  append(packed, bytes_of(head));
  append(packed, locators);
  const Token checksum = keyed_hash({}, {packed});
  append(packed, std::span(checksum).first(checksum_bytes));
  return packed;
}

Result<UnpackedAddress> unpack_address(ConstBytes packed) {
  AddressHead head{};
  if (packed.data() == nullptr || packed.size() < sizeof head + checksum_bytes ||
      !Reader(packed).read(head)) {
    return damaged(fmt::format("it has only {} bytes", packed.size()));
  }
  if (head.magic != address_magic) return damaged("it does not begin like one");
  if (head.size_bytes != packed.size()) {
    return damaged(fmt::format("it has {} bytes of {}", packed.size(), head.size_bytes));
  }
  const ConstBytes body = packed.first(packed.size() - checksum_bytes);
  const Token checksum = keyed_hash({}, {body});
  if (!std::equal(packed.end() - checksum_bytes, packed.end(), checksum.begin())) {
    return damaged("its checksum is wrong");
  }
  if (head.version != address_version) {
    return make_error(Status::unsupported,
                      "the worker address has format {}, and this Keel reads {}; upgrade it",
                      head.version, address_version);
  }
  auto locators = read_locators(body.subspan(sizeof head));
  if (!locators) return damaged("a locator is cut short");
  return UnpackedAddress{head.identity, std::move(*locators)};
}

}  // namespace keel::detail
