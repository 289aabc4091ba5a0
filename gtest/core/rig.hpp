// A real worker on the scripted platform, and the peers that a test plays, a packet at a time.
#pragma once

#include <optional>

#include "core/api/access.hpp"
#include "core/scripted_platform.hpp"
#include "core/wireup/address.hpp"
#include "core/wireup/handshake.hpp"
#include "mem/key.hpp"
#include "proto/wire/rma_packets.hpp"

namespace keel::detail::scripted {

/// Goes by rendezvous.
inline constexpr std::size_t large_bytes = 4 * Wire::eager_limit_bytes;
inline constexpr std::uint64_t ample_budget_bytes = std::uint64_t{1} << 20;

[[nodiscard]] inline Bytes pattern(std::size_t size_bytes) {
  Bytes bytes(size_bytes);
  for (std::size_t at = 0; at < size_bytes; ++at) bytes[at] = static_cast<std::byte>(1 + at % 251);
  return bytes;
}

template <WireStruct Packet>
[[nodiscard]] Bytes frame_of(const Packet& packet, ConstBytes tail = {}) {
  Bytes frame;
  append(frame, bytes_of(packet));
  append(frame, tail);
  return frame;
}

[[nodiscard]] inline MessageHead head_of(PacketType type, Tag tag, std::uint16_t header_bytes = 0) {
  return {type, 0, header_bytes, 0, tag, 0};
}
[[nodiscard]] inline Rts rts_of(Tag tag, std::uint64_t send_id, std::uint64_t size = large_bytes) {
  return {head_of(PacketType::rts_tag, tag), send_id, size, Wire::memory_address};
}
[[nodiscard]] inline Control rtr_of(std::uint64_t send_id, std::uint64_t bytes = large_bytes) {
  return {.type = PacketType::rtr, .send_id = send_id, .receive_id = 1, .bytes = bytes};
}
[[nodiscard]] inline Control fin_of(std::uint64_t send_id, Outcome outcome = Outcome::done) {
  return {.type = PacketType::fin, .outcome = outcome, .send_id = send_id};
}
[[nodiscard]] inline Control cancel_of(std::uint64_t send_id) {
  return {.type = PacketType::cancel, .send_id = send_id};
}

/// Incarnations are ordered as their numbers, with the rig's between 1 and 255.
[[nodiscard]] inline Identity identity_of(std::uint8_t number) {
  Identity identity;
  identity.incarnation.fill(std::byte{number});
  identity.secret.fill(~std::byte{number});
  return identity;
}
[[nodiscard]] inline Address address_of(const Identity& identity) {
  return pack_address({identity, {{TransportId::tcp, Bytes(1)}}});
}

/// The key to `large_bytes` of that worker's memory.
[[nodiscard]] inline RemoteKey key_of(const Identity& identity) {
  KeyFields fields;
  fields.region_id = fields.nonce = 1;
  fields.size_bytes = large_bytes;
  fields.rights = Rights::all;
  fields.incarnation = identity.incarnation;
  return KeyAccess::make(fields);
}

class Rig : NonMovable {
 public:
  explicit Rig(Settings settings = {}, std::uint32_t seed = 1) {
    settings.push_back({"log_level", "off"});
    auto owned = std::make_unique<ScriptedPlatform>(seed);
    platform = owned.get();
    worker = Access::make_worker(std::make_shared<Config>(make_config(settings).value()),
                                 std::move(owned), {})
                 .value();
    identity = unpack_address(worker.address().value()).value().identity;
    worker.on_disconnect([this](const EndpointInfo& info) { disconnects.push_back(info); });
  }

  /// Drives the worker until it has nothing to do.
  void run() {
    constexpr int most_turns = 10000;
    for (int turn = 0; worker.progress() > 0 || !worker.arm(); ++turn) {
      require(turn < most_turns, "the worker never comes to rest");
    }
  }
  void pass(Duration time) {
    platform->clock += time;
    run();
  }
  [[nodiscard]] std::uint64_t count(std::string_view name) { return worker.counter(name).value(); }

  std::vector<EndpointInfo> disconnects;
  ScriptedPlatform* platform;
  Worker worker;
  Identity identity;
};

/// The other side of one lane. Each thing that it does is followed by `Rig::run`.
class Party {
 public:
  Party(Rig& rig, std::shared_ptr<Wire> own) : wire(std::move(own)), rig_(&rig) {}

  /// Opens a lane to one of the worker's acceptors.
  [[nodiscard]] static Party arriving(Rig& rig, const LaneAcceptor& acceptor) {
    Party party(rig, std::make_shared<Wire>());
    rig.platform->events.emplace_back(
        [&] { acceptor(std::make_unique<ScriptedLane>(party.wire)); });
    rig.run();
    return party;
  }
  /// Has the worker connect to `identity`, and takes the lane on which its HELLO waits.
  [[nodiscard]] static Party dialed(Rig& rig, const Identity& identity) {
    const Endpoint endpoint = rig.worker.connect(address_of(identity)).value();
    Party party(rig, rig.platform->tcp.dialed.back());
    party.endpoint = endpoint;
    return party;
  }
  /// An open endpoint that the worker has asked for.
  [[nodiscard]] static Party connected(Rig& rig, std::uint8_t number,
                                       std::uint64_t budget_bytes = ample_budget_bytes) {
    const Identity identity = identity_of(number);
    Party party = dialed(rig, identity);
    party.challenge(identity.incarnation);
    party.granted_bytes = party.hear<ConnectRequest>().budget_bytes;
    party.say(party.make_accept(identity.secret, 1, budget_bytes));
    return party;
  }

  /// Calls the lane's sink from `poll`, unless the lane has been closed.
  void deliver(const std::function<void(LaneSink&)>& call) {
    rig_->platform->events.emplace_back([&] {
      if (!wire->closed) call(*wire->sink);
    });
    rig_->run();
  }
  void say_frame(const Bytes& frame) {
    // A copy has no spare capacity, so a sanitizer sees any read past its end.
    deliver([copy = frame](LaneSink& sink) { sink.on_frame(copy); });
  }
  template <WireStruct Packet>
  void say(const Packet& packet, ConstBytes tail = {}) {
    say_frame(frame_of(packet, tail));
  }
  void stream(std::uint64_t id, ConstBytes piece) {
    deliver([&](LaneSink& sink) { sink.on_stream(StreamId{id}, piece); });
  }
  void fail(Status status = Status::peer_failed) {
    deliver([&](LaneSink& sink) { sink.on_failure({status, "the script has cut it"}); });
  }
  void make_room() {
    wire->takes_frames = true;
    wire->stream_room_bytes = SIZE_MAX;
    deliver([](LaneSink& sink) { sink.on_writable(); });
  }

  /// The fixed part of the worker's next packet, which must be there.
  template <WireStruct Packet>
  Packet hear() {
    Packet packet{};
    require(!wire->frames.empty(), "the worker has sent nothing");
    require(Reader(wire->frames.front()).read(packet), "the worker has sent a shorter packet");
    wire->frames.pop_front();
    return packet;
  }
  /// The types of the packets that have not been heard.
  [[nodiscard]] std::vector<PacketType> unheard() const {
    std::vector<PacketType> types;
    for (const Bytes& frame : wire->frames) types.push_back(static_cast<PacketType>(frame.front()));
    return types;
  }

  // As a client.
  void greet(const Token& client, const Token& server) {
    say(transcript.hello = {.client = client, .server = server});
    transcript.challenge = hear<Challenge>();
  }
  [[nodiscard]] ConnectRequest make_request(const Token& secret, std::uint64_t epoch = 1,
                                            std::uint64_t previous_epoch = 0) const {
    ConnectRequest request{
        .epoch = epoch, .previous_epoch = previous_epoch, .budget_bytes = ample_budget_bytes};
    request.proof = transcript.proof(secret, request, {});
    return request;
  }

  // As a server.
  void challenge(const Token& server, ConstBytes locators = {}) {
    transcript.hello = hear<Hello>();
    say(transcript.challenge = {.server = server}, locators);
  }
  [[nodiscard]] Accept make_accept(const Token& secret, std::uint64_t epoch = 1,
                                   std::uint64_t budget_bytes = ample_budget_bytes) const {
    Accept accept{.epoch = epoch, .budget_bytes = budget_bytes};
    accept.proof = transcript.proof(secret, accept);
    return accept;
  }

  /// Whether a message gets through in each direction, on an endpoint that is open.
  [[nodiscard]] bool exchanges_messages() {
    constexpr Tag tag = 0x600d'0000'0000'600d;
    Worker& worker = rig_->worker;
    const Bytes payload = pattern(40);
    Bytes buffer(payload.size());
    wire->frames.clear();
    say(head_of(PacketType::eager_tag, tag), payload);
    const Request receive = worker.receive({.tag = tag, .source = endpoint}, buffer);
    worker.cancel(receive);
    return worker.test(receive).status == Status::ok && buffer == payload &&
           worker.send(endpoint, tag, payload).status() == Status::ok && !wire->frames.empty() &&
           wire->frames.back() == frame_of(head_of(PacketType::eager_tag, tag), payload);
  }

  std::shared_ptr<Wire> wire;
  Transcript transcript;
  Endpoint endpoint = Endpoint::none;
  std::uint64_t granted_bytes = 0;

 private:
  Rig* rig_;
};

}  // namespace keel::detail::scripted
