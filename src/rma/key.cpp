// Packs and checks remote keys.
#include "rma/key.hpp"

#include "base/error.hpp"
#include "base/packed.hpp"

namespace keel {
namespace {

constexpr detail::PackedFormat key_format{.magic = 0x4b4b,  // "KK"
                                          .version = 1,
                                          .name = "remote key",
                                          .source = "Worker::pack_key()",
                                          .when_damaged = Status::invalid_key};

}  // namespace

detail::Bytes detail::pack_key(const KeyFields& fields) {
  return seal(key_format, bytes_of(fields));
}

Result<RemoteKey> RemoteKey::unpack(ConstBytes packed) {
  const Result<ConstBytes> body = unseal(key_format, packed);
  if (!body) return body.error();
  detail::KeyFields fields;
  // What follows the fields is for transports that this build does not know.
  if (!detail::Reader(body.value()).read(fields)) return damaged(key_format, "it is cut short");
  // The checks of alignment rely on this.
  if (fields.arena.inode != 0 && (fields.address | fields.arena_offset) % 8 != 0) {
    return damaged(key_format, "its memory is misaligned");
  }
  return detail::KeyAccess::make(fields);
}

std::uint64_t RemoteKey::size_bytes() const noexcept {
  return detail::KeyAccess::fields(*this).size_bytes;
}

Rights RemoteKey::rights() const noexcept { return detail::KeyAccess::fields(*this).rights; }

}  // namespace keel
