// A worker with two open endpoints: one to act on, and a bystander that must not notice.
#pragma once

#include <gtest/gtest.h>

#include "core/rig.hpp"
#include "support/checks.hpp"

namespace keel::detail::scripted {

using Types = std::vector<PacketType>;

inline Bytes from_hex(const std::string& text) {
  Bytes bytes;
  for (std::size_t at = 0; at < text.size(); at += 2) {
    bytes.push_back(static_cast<std::byte>(std::stoi(text.substr(at, 2), nullptr, 16)));
  }
  return bytes;
}

class TwoPeers : public testing::Test {
 protected:
  static constexpr Tag tag = 7;
  static constexpr std::uint64_t peers_send = 99;
  static constexpr std::chrono::seconds second{1};

  explicit TwoPeers(Settings settings = {{"shm_cross_memory", "always"}})
      : rig(std::move(settings)) {}

  void TearDown() override {
    peer.wire->on_close = nullptr;
    EXPECT_TRUE(bystander.exchanges_messages());
    EXPECT_EQ(rig.count("requests"), 0U);
  }

  [[nodiscard]] Status status_of(Request request) {
    rig.run();
    return worker.test(request).status;
  }
  [[nodiscard]] Deadline in_a_second(bool hard = false) { return {worker.now() + second, hard}; }

  /// A send whose RTS the peer has heard.
  Request offer(const Deadline& deadline = {}) {
    const Request send = worker.send(peer.endpoint, tag, payload, {.deadline = deadline});
    EXPECT_EQ(peer.hear<Rts>().send_id, send.id());
    return send;
  }
  /// A receive whose RTR the peer has heard.
  Request start_receiving(const Deadline& deadline = {}) {
    const Request receive = worker.receive({.tag = tag}, buffer, deadline);
    peer.say(rts_of(tag, peers_send));
    EXPECT_EQ(peer.hear<Control>().receive_id, receive.id());
    return receive;
  }

  /// The peer has been sent this packet, and no other.
  void expect_only(const Control& packet) {
    rig.run();
    EXPECT_EQ(std::exchange(peer.wire->frames, {}), std::deque{frame_of(packet)});
  }
  /// The peer's endpoint has failed, been quiesced and been reported once.
  void expect_failure(Status status, std::string_view words = {}) {
    EXPECT_TRUE(peer.wire->closed);
    ASSERT_EQ(rig.disconnects.size(), 1U);
    EXPECT_EQ(rig.disconnects[0].endpoint, peer.endpoint);
    EXPECT_TRUE(test::is_error(rig.disconnects[0].error, status, words));
    EXPECT_EQ(rig.count("protocol_errors"), status == Status::protocol_error ? 1U : 0U);
    EXPECT_EQ(worker.send(peer.endpoint, tag, {}).status(), status);
  }

  Bytes payload = pattern(large_bytes);
  Bytes buffer = Bytes(large_bytes);
  Rig rig;
  Worker& worker = rig.worker;
  Party peer = Party::connected(rig, 1);
  Party bystander = Party::connected(rig, 2);
};

/// The ways in which an endpoint ends under a transfer.
enum class Ending { failure, forced_close, hard_deadline };

inline std::string name_of(Ending ending) {
  return std::array{"Failure", "ForcedClose", "HardDeadline"}.at(static_cast<std::size_t>(ending));
}

class EndingPeer : public TwoPeers {
 protected:
  [[nodiscard]] Deadline deadline_for(Ending ending) {
    return ending == Ending::hard_deadline ? in_a_second(true) : Deadline{};
  }

  /// Ends the endpoint, checks that `request` outlasts the quiescing, and returns the cause to
  /// expect.
  Status end_under(Request request, Ending ending) {
    std::optional<Status> at_quiesce;
    peer.wire->on_close = [&] { at_quiesce = worker.test(request).status; };
    if (ending == Ending::failure) peer.fail();
    if (ending == Ending::forced_close) {
      EXPECT_EQ(status_of(worker.close(peer.endpoint, {.force = true})), Status::ok);
    }
    rig.pass(second);
    peer.wire->on_close = nullptr;
    EXPECT_EQ(at_quiesce, Status::pending);
    return std::array{Status::peer_failed, Status::aborted, Status::timed_out}.at(
        static_cast<std::size_t>(ending));
  }
};

inline const auto every_ending =
    testing::Values(Ending::failure, Ending::forced_close, Ending::hard_deadline);

}  // namespace keel::detail::scripted
