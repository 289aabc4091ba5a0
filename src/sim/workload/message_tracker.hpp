// Records each tagged or active message on both sides, and checks that the two sides agree.
#pragma once

#include <deque>
#include <vector>

#include "sim/workload/run.hpp"

namespace keel::detail::sim {

struct Message {
  std::uint64_t number = 0;  // it also selects the payload's pattern
  bool active = false;
  Tag tag = 0;  // or handler ID
  std::size_t length = 0;
  std::size_t header_bytes = 0;
  SendOptions options{};
  Operation* send = nullptr;

  /// A flush has confirmed its arrival, when no probe found it. So it was matched before this tick.
  std::uint64_t matched_by_tick = 0;

  // What the receiver has seen.
  EndpointRecord* arrived_on = nullptr;
  /// When the receive or claim that matched it was posted, or its handler ran. Zero until then.
  std::uint64_t taken_tick = 0;
  Match taken_by{};
  bool claimed = false;  // and neither received nor discarded yet
  /// `ok` or `truncated` if the message was delivered, and `declined` if it was discarded.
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
  /// No worker registers a handler with this ID.
  static constexpr HandlerId unknown_handler = 99;

  explicit MessageTracker(Run& run) : Workload(run) {}

  /// Creates a message with a random length and options, and the record of its send.
  Message& create(Actor& actor, const TargetRef& dest, std::string_view kind);
  /// Checks the envelope of message `number`. Returns null if no such message can have arrived.
  Message* identify(Actor& receiver, std::uint64_t number, const Envelope& envelope);
  /// Records that a receive, claim or handler has matched the message. Only one may.
  void take(Message& message, std::uint64_t tick, const Match& match = {.mask = 0});
  /// Checks the buffer of a receive that has ended with `ok` or `truncated`.
  void deliver(Message& message, const Operation& receive);
  /// Records a receive whose worker was destroyed before it reported which message had matched.
  void note_unreported(const Operation& op, Match match) { unreported_.emplace_back(&op, match); }
  /// Records a claim. `resolve_claim` later receives or discards the actor's newest one.
  void add_claim(Actor& actor, Claim claim, Message& message);
  void resolve_claim(Actor& actor);

  /// The messages of this round that have been posted on `ep`.
  [[nodiscard]] std::vector<Message*> sent_on(const EndpointRecord& ep);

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
  void check_arrival(const Message& message);
  void check_closes_with_no_handler();
  void check_order(const Message& earlier, const Message& later);
  [[nodiscard]] bool may_be_skipped(const Message& earlier, const Message& later) const;

  std::deque<Message> messages_;
  std::size_t verified_ = 0;
  std::vector<OpenClaim> open_claims_;
  std::vector<std::pair<const Operation*, Match>> unreported_;
};

}  // namespace keel::detail::sim
