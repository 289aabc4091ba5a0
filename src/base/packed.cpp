// Frames bytes, and tells how a frame is damaged.
#include "base/packed.hpp"

#include <algorithm>

#include "base/crypto.hpp"
#include "base/error.hpp"

namespace keel::detail {
namespace {

constexpr std::size_t checksum_bytes = 8;

struct PackedHead {
  std::uint16_t magic;
  std::uint16_t version;
  std::uint32_t size_bytes;  // with the head and the checksum
};
static_assert(sizeof(PackedHead) == 8);

}  // namespace

Error damaged(const PackedFormat& format, std::string_view how) {
  return make_error(format.when_damaged, "the {} is damaged: {}; pass the bytes of {} whole",
                    format.name, how, format.source);
}

Bytes seal(const PackedFormat& format, ConstBytes body) {
  const std::size_t size_bytes = sizeof(PackedHead) + body.size() + checksum_bytes;
  const PackedHead head{format.magic, format.version, static_cast<std::uint32_t>(size_bytes)};
  Bytes packed;
  packed.reserve(size_bytes);
  append(packed, bytes_of(head));
  append(packed, body);
  const Token checksum = keyed_hash({}, {packed});
  append(packed, std::span(checksum).first(checksum_bytes));
  return packed;
}

Result<ConstBytes> unseal(const PackedFormat& format, ConstBytes packed) {
  PackedHead head{};
  if (packed.data() == nullptr || packed.size() < sizeof head + checksum_bytes ||
      !Reader(packed).read(head)) {
    return damaged(format, fmt::format("it has only {} bytes", packed.size()));
  }
  if (head.magic != format.magic) return damaged(format, "it does not begin like one");
  if (head.size_bytes != packed.size()) {
    return damaged(format, fmt::format("it has {} bytes of {}", packed.size(), head.size_bytes));
  }
  const ConstBytes covered = packed.first(packed.size() - checksum_bytes);
  const Token checksum = keyed_hash({}, {covered});
  if (!std::equal(packed.end() - checksum_bytes, packed.end(), checksum.begin())) {
    return damaged(format, "its checksum is wrong");
  }
  if (head.version != format.version) {
    return make_error(Status::unsupported,
                      "the {} has format {}, and this Keel reads {}; upgrade it", format.name,
                      head.version, format.version);
  }
  return covered.subspan(sizeof head);
}

}  // namespace keel::detail
