// The packed address, which users store: one of version 1 must keep opening.
#include "core/fixture.hpp"
#include "transports/tcp/locator.hpp"

namespace keel::detail::scripted {
namespace {

Bytes stored_address() {
  return from_hex(
      "4b41010072000000"                  // magic, version, size
      "000102030405060708090a0b0c0d0e0f"  // incarnation
      "101112131415161718191a1b1c1d1e1f"  // secret
      "01001000"                          // a locator for shared memory
      "202122232425262728292a2b2c2d2e2f"
      "02002a00"                            // a locator for TCP
      "303132333435363738393a3b3c3d3e3f"    // host
      "a00f0200"                            // port 4000, two addresses
      "04c0000207"                          // 192.0.2.7
      "0620010db8000000000000000000000007"  // 2001:db8::7
      "337b868245226ddd");                  // checksum
}

Bytes with_right_checksum(Bytes packed) {
  packed.resize(packed.size() - 8);
  const Token checksum = keyed_hash({}, {packed});
  append(packed, std::span(checksum).first(8));
  return packed;
}

TEST(PackedAddress, OneOfVersionOneOpensAndPacksToTheSameBytes) {
  const UnpackedAddress address = unpack_address(stored_address()).value();
  EXPECT_EQ(frame_of(address.identity.incarnation), from_hex("000102030405060708090a0b0c0d0e0f"));
  EXPECT_EQ(frame_of(address.identity.secret), from_hex("101112131415161718191a1b1c1d1e1f"));
  ASSERT_EQ(address.locators.size(), 2U);
  EXPECT_EQ(address.locators[0].transport, TransportId::shm);
  EXPECT_EQ(address.locators[0].bytes, from_hex("202122232425262728292a2b2c2d2e2f"));
  EXPECT_EQ(address.locators[1].transport, TransportId::tcp);
  const tcp::Locator locator = tcp::parse_locator(address.locators[1].bytes).value();
  ASSERT_EQ(locator.addresses.size(), 2U);
  EXPECT_EQ(to_string(locator.addresses[0]), "192.0.2.7:4000");
  EXPECT_EQ(to_string(locator.addresses[1]), "[2001:db8::7]:4000");
  EXPECT_EQ(tcp::pack_locator(locator), address.locators[1].bytes);
  EXPECT_EQ(pack_address(address), stored_address());
}

TEST(PackedAddress, EveryFlippedBitAndEveryWrongLengthIsCalledDamage) {
  const auto expect_damaged = [](const Bytes& packed) {
    EXPECT_TRUE(
        test::is_error(unpack_address(packed).error(), Status::invalid_argument, "damaged"));
  };
  const Bytes stored = stored_address();
  for (std::size_t bit = 0; bit < 8 * stored.size(); ++bit) {
    Bytes flipped = stored;
    flipped[bit / 8] ^= std::byte{1} << bit % 8;
    expect_damaged(flipped);
  }
  for (std::size_t size_bytes = 0; size_bytes < stored.size() + 9; ++size_bytes) {
    Bytes resized = stored;
    resized.resize(size_bytes);
    if (size_bytes != stored.size()) expect_damaged(resized);
  }
  Bytes overlong = stored;
  overlong[42] = std::byte{0xff};  // the first locator's size
  expect_damaged(with_right_checksum(overlong));
}

TEST(PackedAddress, ALaterVersionAsksForAnUpgrade) {
  Bytes later = stored_address();
  later[2] = std::byte{2};
  EXPECT_TRUE(test::is_error(unpack_address(with_right_checksum(later)).error(),
                             Status::unsupported, "upgrade"));
}

TEST(PackedAddress, AnUnknownTransportIsPassedOver) {
  Rig rig;
  const Address address =
      pack_address({identity_of(1), {{TransportId{200}, Bytes(9)}, {TransportId::tcp, Bytes(1)}}});
  ASSERT_TRUE(rig.worker.connect(address));
  EXPECT_EQ(rig.platform->tcp.dialed.size(), 1U);
}

TEST(AddressTable, GivesEitherFormBackByteForByte) {
  Worker worker = Context::create({{"tcp_interfaces", "lo"}})->create_worker().value();
  for (const Address& address : {worker.address().value(), worker.short_address().value()}) {
    EXPECT_EQ(worker.lookup(worker.insert(address).value()).value(), address);
  }
}

}  // namespace
}  // namespace keel::detail::scripted
