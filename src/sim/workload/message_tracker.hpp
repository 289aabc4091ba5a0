// What tagged and active messages share: the record of each message on both sides, claims, and the
// check that the two sides agree.
#pragma once

#include <deque>
#include <optional>
#include <vector>

#include "sim/workload/run.hpp"

namespace keel::detail::sim {

struct Message {
  std::uint64_t number = 0;  // which is also its content's pattern
  bool active = false;
  Tag tag = 0;  // or handler ID
  std::size_t length = 0;
  std::size_t header_bytes = 0;
  SendOptions options{};
  Operation* send = nullptr;

  // The receiver's story.
  EndpointRecord* arrived_on = nullptr;
  /// When the receive or claim that took it was posted, or its handler ran. Zero until then.
  std::uint64_t taken_tick = 0;
  Match taken_by{};
  bool claimed = false;  // and neither received nor discarded yet
  /// `ok` or `truncated` if it was delivered, and `declined` if it was thrown away.
  Status receive_status = Status::pending;

  [[nodiscard]] bool delivered() const {
    return receive_status == Status::ok || receive_status == Status::truncated;
  }
};

[[nodiscard]] inline bool accepts(const Match& match, Tag tag) {
  return ((match.tag ^ tag) & match.mask) == 0;
}

class MessageTracker final : public Workload {
 public:
  /// No worker has a handler for it.
  static constexpr HandlerId unknown_handler = 99;

  explicit MessageTracker(Run& run) : run_(run) {}

  /// A message with a random length and options, whose operation is open and has its content.
  Message& create(Actor& actor, const TargetRef& dest, std::string_view kind);
  /// Checks what a receiver is told of message `number`. Null if that is wrong.
  Message* identify(Actor& receiver, std::uint64_t number, const Envelope& envelope);
  /// No other receive, claim or handler may have it.
  void take(Message& message, std::uint64_t tick, const Match& match = {.mask = 0});
  /// Checks the buffer of a receive that has ended with `ok` or `truncated`.
  void deliver(Message& message, const Operation& receive);
  /// The receive's worker was destroyed before it could tell which message it had taken, if any.
  void note_unreported(const Operation& receive, const Match& match);
  /// It is received or discarded at some later time.
  void add_claim(Actor& actor, Claim claim, Message& message);
  void resolve_claim(Actor& actor);

  std::vector<Action> actions() override;
  void check_waiting() override;
  void drain(Actor& actor) override;
  void verify() override;

 private:
  struct OpenClaim {
    Actor* actor;
    Claim claim;
    Message* message;
  };

  void receive_claim(const OpenClaim& open_claim);
  void check_agreement(const Message& message);
  void check_close(const Message& message);
  void check_closes_with_no_handler();
  void check_order(const Message& earlier, const Message& later);
  [[nodiscard]] bool may_be_skipped(const Message& earlier, const Message& later) const;

  Run& run_;
  std::deque<Message> messages_;
  std::size_t verified_ = 0;
  std::vector<OpenClaim> open_claims_;
  std::vector<std::pair<const Operation*, Match>> unreported_;
};

}  // namespace keel::detail::sim
