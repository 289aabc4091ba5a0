// Fuzzes the reader of TCP framing, over a socket pair of its own. However the bytes are cut up and
// wherever streams land, it must deliver what a parser that sees them all at once finds.
#include <sys/socket.h>

#include "base/descriptor.hpp"
#include "fuzz/input.hpp"
#include "transports/tcp/reader.hpp"

namespace keel::detail::scripted {
namespace {

// Frames, and runs of one stream's bytes.
struct Deliveries {
  void add(std::optional<StreamId> stream, ConstBytes bytes) {
    if (bytes.empty()) return;
    if (!stream || items.empty() || items.back().first != stream)
      items.emplace_back(stream, Bytes());
    append(items.back().second, bytes);
  }

  std::vector<std::pair<std::optional<StreamId>, Bytes>> items;
};

class Collector final : public LaneSink {
 public:
  explicit Collector(std::size_t landing_bytes) : landing_(landing_bytes) {}

  void on_frame(ConstBytes frame) override { got.add(std::nullopt, frame); }
  void on_stream(StreamId stream, ConstBytes piece) override {
    require(!piece.empty(), "an empty piece");
    got.add(stream, piece);
  }
  ReceiveBuffer receive_buffer(StreamId /*stream*/) override { return {landing_}; }
  void on_writable() override {}
  void on_failure(const Error& /*error*/) override {}

  Deliveries got;

 private:
  Bytes landing_;
};

// Returns how the reading must stop: `idle` if the bytes just run out.
tcp::ReadStatus parse_at_once(ConstBytes bytes, Deliveries& found) {
  Reader reader(bytes);
  tcp::Prefix prefix{};
  for (bool is_first = true; reader.read(prefix); is_first = false) {
    if (prefix == tcp::refusal && is_first) return tcp::ReadStatus::refused;
    if (prefix == tcp::heartbeat) continue;
    const bool is_chunk = prefix.kind == tcp::Kind::chunk;
    if ((!is_chunk && prefix.kind != tcp::Kind::frame) || prefix.size_bytes == 0 ||
        prefix.size_bytes > (is_chunk ? tcp::max_chunk_bytes : max_frame_bytes)) {
      return tcp::ReadStatus::malformed;
    }
    StreamId stream{};
    ConstBytes body;
    if (is_chunk && !(reader.read(stream) && reader.read(body, sizeof(tcp::ChunkHeader::padding))))
      break;
    if (!reader.read(body, prefix.size_bytes)) {
      if (is_chunk) found.add(stream, reader.rest());
      break;
    }
    found.add(is_chunk ? std::optional(stream) : std::nullopt, body);
  }
  return tcp::ReadStatus::idle;
}

Bytes any_traffic(Input& input) {
  static const Bytes filler = pattern(max_frame_bytes + 1);
  Bytes traffic;
  for (std::size_t count = input.below(8); count > 0; --count) {
    if (input.one_in(4)) append(traffic, frame_of(tcp::heartbeat));
    const auto kind = static_cast<tcp::Kind>(input.near({1, 2, 1, 2, 3, 4}));
    const auto size_bytes = static_cast<std::uint32_t>(
        input.near({1, 24, 100, 3000, 9000, 0, max_frame_bytes, max_frame_bytes + 1}));
    append(traffic, input.damage(frame_of(tcp::Prefix{size_bytes, kind})));
    if (kind == tcp::Kind::chunk)
      append(traffic, frame_of(StreamId{input.below(2)}, Bytes(sizeof(tcp::ChunkHeader::padding))));
    append(traffic, ConstBytes(filler).first(std::min<std::size_t>(size_bytes, filler.size())));
  }
  return traffic;
}

void read_in_pieces(Input& input) {
  static tcp::ReadSpace space;
  constexpr std::array<std::size_t, 7> cuts{32768, 1, 3, 8, 13, 100, 2048};
  const Bytes traffic = any_traffic(input);
  std::array<int, 2> ends{};
  require(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends.data()) == 0, "no socket pair");
  const Descriptor near = Descriptor::open([&] { return ends[0]; });
  const Descriptor far = Descriptor::open([&] { return ends[1]; });
  Collector sink(input.one_in(4) ? 0 : input.among(cuts));
  tcp::FrameReader reader(space);
  reader.set_sink(&sink);

  tcp::ReadStatus status = tcp::ReadStatus::idle;
  for (ConstBytes rest = traffic; !rest.empty() && status == tcp::ReadStatus::idle;) {
    const auto sent = send(far.get(), rest.data(), std::min(rest.size(), input.among(cuts)), 0);
    require(sent > 0, "the socket pair takes nothing");
    rest = rest.subspan(sent);
    do {
      status = reader.read(near.get());
    } while (status == tcp::ReadStatus::progressed || status == tcp::ReadStatus::only_heartbeats);
  }
  Deliveries expected;
  require(status == parse_at_once(traffic, expected), "the reader has stopped for another reason");
  require(sink.got.items == expected.items, "the reader has delivered something else");
}

}  // namespace
}  // namespace keel::detail::scripted

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  keel::detail::scripted::Input input(data, size);
  keel::detail::scripted::read_in_pieces(input);
  return 0;
}
