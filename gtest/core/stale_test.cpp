// A packet that names nothing of its endpoint's is dropped and counted, and changes nothing.
#include "core/fixture.hpp"

namespace keel::detail::scripted {
namespace {

class WrongId : public TwoPeers {
 protected:
  using Say = std::function<void(Party&, std::uint64_t id)>;

  WrongId() {
    finished_send = offer();
    peer.say(fin_of(finished_send.id()));
    EXPECT_EQ(status_of(finished_send), Status::ok);
    send = offer();
    finished_receive = start_receiving();
    peer.stream(finished_receive.id(), pattern(large_bytes));
    EXPECT_EQ(status_of(finished_receive), Status::ok);
    peer.wire->frames.clear();
    buffer.assign(large_bytes, {});
    receive = start_receiving();
    posted = worker.receive({.tag = tag + 1, .source = peer.endpoint}, buffer);
  }

  void expect_dropped(const Say& say, Party& from, std::uint64_t id) {
    SCOPED_TRACE(id);
    const std::uint64_t before = rig.count("stale_dropped");
    say(from, id);
    EXPECT_EQ(rig.count("stale_dropped"), before + 1);
    EXPECT_TRUE(from.wire->frames.empty() && from.wire->streams.empty() && !from.wire->closed);
  }

  /// `live` is what the packet could rightly name, and `stale` had its slot before it.
  void expect_all_dropped(const Say& say, std::uint64_t live, std::uint64_t stale,
                          std::uint64_t wrong_kind) {
    constexpr std::uint64_t generation = std::uint64_t{1} << 24;
    for (const std::uint64_t id : {stale, wrong_kind, posted.id(), live + generation,
                                   live | (generation - 1), std::uint64_t{0}, UINT64_MAX}) {
      expect_dropped(say, peer, id);
    }
    expect_dropped(say, bystander, live);
  }

  void TearDown() override {
    EXPECT_EQ(buffer, Bytes(large_bytes));
    for (const Request each : {send, receive, posted}) EXPECT_EQ(status_of(each), Status::pending);
    peer.say(fin_of(send.id()));
    peer.stream(receive.id(), payload);
    worker.cancel(posted);
    EXPECT_EQ(status_of(send), Status::ok);
    EXPECT_EQ(status_of(receive), Status::ok);
    EXPECT_EQ(status_of(posted), Status::cancelled);
    TwoPeers::TearDown();
  }

  Request finished_send, finished_receive, send, receive, posted;
};

TEST_F(WrongId, InAnRtr) {
  expect_all_dropped([](Party& from, std::uint64_t id) { from.say(rtr_of(id)); }, send.id(),
                     finished_send.id(), receive.id());
}

TEST_F(WrongId, InAFin) {
  expect_all_dropped([](Party& from, std::uint64_t id) { from.say(fin_of(id)); }, send.id(),
                     finished_send.id(), receive.id());
}

TEST_F(WrongId, InAStream) {
  const auto say = [](Party& from, std::uint64_t id) {
    from.deliver(
        [&](LaneSink& sink) { EXPECT_TRUE(sink.receive_buffer(StreamId{id}).bytes.empty()); });
    from.stream(id, pattern(10));
  };
  expect_all_dropped(say, receive.id(), finished_receive.id(), send.id());
}

TEST_F(WrongId, InACancel) {
  peer.say(rts_of(tag, 1));
  peer.say(cancel_of(1));
  expect_only(fin_of(1, Outcome::cancelled));
  peer.say(rts_of(tag, 2));
  expect_all_dropped([](Party& from, std::uint64_t id) { from.say(cancel_of(id)); }, 2, 1,
                     send.id());
  EXPECT_TRUE(worker.probe({.tag = tag}).value());
}

TEST_F(WrongId, InAnAnswer) {
  const auto say = [](Party& from, std::uint64_t id) {
    from.say(RmaReply{.request_id = id}, pattern(8));
  };
  Bytes got(8);
  const Request finished = worker.get(peer.endpoint, key_of(identity_of(1)), 0, got);
  say(peer, peer.hear<RmaCommand>().request_id);
  EXPECT_EQ(status_of(finished), Status::ok);
  const Request get = worker.get(peer.endpoint, key_of(identity_of(1)), 0, got);
  EXPECT_EQ(peer.hear<RmaCommand>().request_id, get.id());
  expect_all_dropped(say, get.id(), finished.id(), send.id());
  say(peer, get.id());
  EXPECT_EQ(status_of(get), Status::ok);
}

class UnknownHandler : public TwoPeers {};

TEST_F(UnknownHandler, IsACountedDropThatARendezvousSenderLearnsOf) {
  worker.on_active(1, [](const ActiveMessage&) { ADD_FAILURE(); });
  for (const Tag id : {Tag{2}, Tag{1} << 32 | 1}) {
    peer.say(head_of(PacketType::eager_active, id));
    peer.say(Rts{head_of(PacketType::rts_active, id), peers_send, large_bytes, 0});
    expect_only(fin_of(peers_send, Outcome::no_handler));
  }
  EXPECT_EQ(rig.count("no_handler_dropped"), 4U);
}

class AfterTheEnd : public TwoPeers, public testing::WithParamInterface<int> {
 protected:
  static Bytes sample(PacketType type, std::uint64_t id) {
    if (type == PacketType::hello) return frame_of(Hello{});
    if (type == PacketType::challenge) return frame_of(Challenge{});
    if (type == PacketType::request) return frame_of(ConnectRequest{});
    if (type == PacketType::accept) return frame_of(Accept{});
    if (type == PacketType::refuse) return frame_of(Refuse{.reason = Refusal::duplicate});
    if (type <= PacketType::eager_active) return frame_of(head_of(type, tag), pattern(8));
    if (type <= PacketType::rts_active) return frame_of(Rts{head_of(type, tag), 1, 8, 0});
    if (type == PacketType::answer) return frame_of(RmaReply{.request_id = id});
    if (type >= PacketType::put) return frame_of(RmaCommand{.type = type, .request_id = 2});
    return frame_of(Control{.type = type, .send_id = id, .bytes = 8});
  }
};

// A closed lane delivers nothing, so this goes round the lane to show a second line of defence.
TEST_P(AfterTheEnd, APacketDoesNothing) {
  worker.on_active(tag, [](const ActiveMessage&) { ADD_FAILURE(); });
  const Request send = offer();
  const Request receive = worker.receive({.mask = 0}, buffer);
  peer.fail();
  const Bytes frame = sample(static_cast<PacketType>(GetParam()), send.id());
  rig.platform->events.emplace_back([&] { peer.wire->sink->on_frame(frame); });
  EXPECT_EQ(status_of(send), Status::outcome_unknown);
  expect_failure(Status::peer_failed);
  EXPECT_EQ(peer.unheard(), Types{});
  EXPECT_EQ(rig.count("messages"), 0U);
  worker.cancel(receive);
  EXPECT_EQ(status_of(receive), Status::cancelled);
}

INSTANTIATE_TEST_SUITE_P(EachType, AfterTheEnd,
                         testing::Range(1, static_cast<int>(PacketType::answer) + 1));

}  // namespace
}  // namespace keel::detail::scripted
