// Fuzzes a bond that is sending, with SEEKs, ACKs and DROPs on lanes that come and go.
#include "core/bond_rig.hpp"
#include "fuzz/input.hpp"

namespace keel::detail::scripted {
namespace {

Bytes any_frame(Input& input, const BareBond& bond) {
  const std::size_t choice = input.below(4);
  if (choice == 0) return frame_of(head_of(PacketType::eager_tag, 0), input.bytes(8));
  if (choice == 1) {
    return frame_of(Seek{.flags = static_cast<std::uint8_t>(input.one_in(8) ? Seek::padding : 0),
                         .chunk_bytes = static_cast<std::uint32_t>(input.near({0, 1, 100})),
                         .position = input.near({0, bond.received(), bond.received() + 24}),
                         .stream_offset = input.near({0, 100, UINT64_MAX})});
  }
  constexpr std::array types{PacketType::ack, PacketType::ack, PacketType::drop,
                             PacketType::goodbye};
  return frame_of(
      BondControl{.type = input.among(types),
                  .flags = static_cast<std::uint8_t>(input.below(2)),
                  .path = PathId::of_link(true, static_cast<std::uint8_t>(input.below(3))),
                  .serial = input.below(8),
                  .received = input.below(bond.flow_position() + 1)});
}

void run(Input& input) {
  const Bytes payload = pattern(1000);
  const ConstBytes piece = payload;
  BareBond bond;
  while (input.has_more() && !bond.recorder.failure) {
    const std::size_t choice = input.below(12);
    Wire& wire = *input.among(bond.wires);
    if (choice == 0) (void)bond.try_send(piece.first(24), {}, 24);
    if (choice == 1) (void)bond.try_stream_at({}, 0, {&piece, 1});
    if (choice == 2) {
      bond.join(static_cast<std::uint8_t>(input.below(3)), input.near({0, bond.flow_position()}));
    }
    if (wire.closed) continue;
    if (choice == 3) {
      wire.takes_frames = input.one_in(2);
      wire.stream_room_bytes = input.below(2000);
      wire.sink->on_writable();
    }
    if (choice == 4) wire.sink->on_failure({Status::peer_failed, "the script has cut it"});
    if (choice == 5) input.one_in(2) ? wire.sink->on_recovered() : wire.sink->on_stalled({});
    if (choice == 6) wire.sink->on_stream({}, piece.first(1 + input.below(100)));
    if (choice > 6) wire.sink->on_frame(input.damage(any_frame(input, bond)));
    require(bond.recorder.flow.size() == bond.received(), "the flow has been miscounted");
  }
  bond.close();
  require(bond.commons.replay_pool.kept_bytes() == 0, "a closed bond keeps memory");
}

}  // namespace
}  // namespace keel::detail::scripted

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  keel::detail::scripted::Input input(data, size);
  keel::detail::scripted::run(input);
  return 0;
}
