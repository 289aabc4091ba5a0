// The packed remote key, which users store: one of version 1 must keep opening.
#include "base/packed.hpp"
#include "core/fixture.hpp"

namespace keel::detail::scripted {
namespace {

Bytes stored_key() {
  return from_hex(
      "4b4b0100700000000300000500000000897766554433221100100000007f00000010000000000000"
      "0500000000000000000102030405060708090a0b0c0d0e0fe9030000000000000700000000000000"
      "ea03000000000000080000000000000000300000000000004c71f28f3a6fcaf5");
}

Result<RemoteKey> unpack_sealed(std::uint16_t version, ConstBytes body) {
  return RemoteKey::unpack(seal({0x4b4b, version, "", "", Status::invalid_key}, body));
}

TEST(PackedKey, OneOfVersionOneOpensWhole) {
  const RemoteKey key = RemoteKey::unpack(stored_key()).value();
  const KeyFields& fields = KeyAccess::fields(key);
  EXPECT_EQ(fields.region_id, 0x5000003U);
  EXPECT_EQ(fields.nonce, 0x1122334455667789U);
  EXPECT_EQ(fields.address, 0x7f0000001000U);
  EXPECT_EQ(key.size_bytes(), 4096U);
  EXPECT_EQ(key.rights(), Rights::read | Rights::atomic);
  EXPECT_EQ(frame_of(fields.incarnation), from_hex("000102030405060708090a0b0c0d0e0f"));
  EXPECT_EQ(fields.live_table.inode, 1001U);
  EXPECT_EQ(fields.live_table.descriptor, 7U);
  EXPECT_EQ(fields.arena.inode, 1002U);
  EXPECT_EQ(fields.arena.descriptor, 8U);
  EXPECT_EQ(fields.arena.device, 0U);
  EXPECT_EQ(fields.arena_offset, 0x3000U);
  EXPECT_FALSE(fields.rkey);
}

TEST(PackedKey, ItsRkeyIsFoundAmongSectionsOfOtherKinds) {
  KeyFields fields = KeyAccess::fields(RemoteKey::unpack(stored_key()).value());
  const Bytes stored = stored_key();
  const ConstBytes fixed = ConstBytes(stored).subspan(8, 96);
  const std::size_t size_with_no_device = pack_key(fields).size();
  const Bytes section = from_hex(
      "01001000"
      "0010200000003000"
      "78563412"
      "01000000");
  fields.rkey = {0x30000000201000, 0x12345678, Rkey::has_atomics};
  const auto body_with = [&](const std::string& before) {
    Bytes body(fixed.begin(), fixed.end());
    append(body, from_hex(before));
    append(body, section);
    return body;
  };
  EXPECT_EQ(pack_key(fields), seal({0x4b4b, 1, "", "", Status::invalid_key}, body_with("")));
  EXPECT_EQ(pack_key(fields).size(), size_with_no_device);
  EXPECT_EQ(KeyAccess::fields(unpack_sealed(1, body_with("09000300aabbcc")).value()).rkey,
            fields.rkey);
  EXPECT_FALSE(KeyAccess::fields(unpack_sealed(1, body_with("0900ff00")).value()).rkey);
}

TEST(PackedKey, AnyDamageIsNoticed) {
  const Bytes whole = stored_key();
  for (std::size_t at = 0; at < whole.size(); ++at) {
    Bytes flipped = whole;
    flipped[at] ^= static_cast<std::byte>(1U << (at % 8));
    for (const ConstBytes wrong : {ConstBytes(flipped), ConstBytes(whole).first(at)}) {
      EXPECT_TRUE(test::is_error(RemoteKey::unpack(wrong).error(), Status::invalid_key, "damaged"));
    }
  }
  EXPECT_EQ(RemoteKey::unpack(address_of(identity_of(1))).status(), Status::invalid_key);
}

TEST(PackedKey, ASoundFrameStillNeedsSoundFields) {
  KeyFields fields = KeyAccess::fields(RemoteKey::unpack(stored_key()).value());
  EXPECT_TRUE(unpack_sealed(1, frame_of(fields, Bytes(8))).ok()) << "later transports append";
  EXPECT_EQ(unpack_sealed(2, bytes_of(fields)).status(), Status::unsupported);
  EXPECT_EQ(unpack_sealed(1, bytes_of(fields).first(88)).status(), Status::invalid_key);
  ++fields.arena_offset;
  EXPECT_EQ(unpack_sealed(1, bytes_of(fields)).status(), Status::invalid_key);
}

}  // namespace
}  // namespace keel::detail::scripted
