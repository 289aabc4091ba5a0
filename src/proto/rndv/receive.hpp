// The receiver's side of a rendezvous: the offer that waits for a receive, and the receive.
#pragma once

#include "proto/machine.hpp"

namespace keel::detail {

/// An RTS that arrived before its receive.
struct RendezvousOffer {
  static constexpr std::string_view name = "rendezvous offer";

  enum class State : std::uint8_t {
    unexpected,
    claimed,
    abandoned,  // its sender no longer waits; it keeps its place, so that no receive skips it
    orphaned,   // abandoned and claimed
    done,
  };
  enum class Event : std::uint8_t {
    claim,
    receive,
    discard,
    cancel,   // the sender's CANCEL
    closing,  // this side closes the endpoint
    lost,     // the endpoint has ended
  };
  enum class Action : std::uint8_t {
    none,
    set_aside,
    move,
    fin_declined,
    fin_cancelled,
    fin_closed,
    detach,
    fail_receive,
    drop,
  };

  static constexpr auto rows = std::to_array<Transition<State, Event, Action>>({
      KEEL_ROW(unexpected, claim, claimed, set_aside),
      KEEL_ROW(unexpected, receive, done, move),
      KEEL_ROW(unexpected, cancel, done, fin_cancelled),
      KEEL_ROW(unexpected, closing, abandoned, fin_closed),
      KEEL_ROW(unexpected, lost, abandoned, detach),

      KEEL_ROW(abandoned, claim, orphaned, set_aside),
      KEEL_ROW(abandoned, receive, done, fail_receive),
      KEEL_ROW(abandoned, discard, done, drop),

      KEEL_ROW(claimed, receive, done, move),
      KEEL_ROW(claimed, discard, done, fin_declined),
      KEEL_ROW(claimed, cancel, claimed, none),
      KEEL_ROW(claimed, closing, orphaned, fin_closed),
      KEEL_ROW(claimed, lost, orphaned, detach),

      KEEL_ROW(orphaned, receive, done, fail_receive),
      KEEL_ROW(orphaned, discard, done, drop),
  });
};

/// A receive, whichever protocol its message comes by.
struct Receive {
  static constexpr std::string_view name = "receive";

  enum class State : std::uint8_t {
    posted,
    reading,    // this side copies from the sender's memory
    receiving,  // the RTR is out, and the sender streams
    done,
  };
  enum class Event : std::uint8_t {
    eager,      // a whole message has matched
    rts_empty,  // an RTS has matched, and there are no bytes to move
    rts_read,   // an RTS has matched, and reading is the faster way
    rts_push,
    read_refused,
    last_byte,
    cancel,  // or an ordinary deadline
    hard_deadline,
    lost,  // its source can send no more, or the lanes are fenced
  };
  enum class Action : std::uint8_t {
    none,
    complete,
    read,
    send_rtr,
    fin_and_complete,
    withdraw,
    give_up_endpoint,
    fail,
  };

  static constexpr auto rows = std::to_array<Transition<State, Event, Action>>({
      KEEL_ROW(posted, eager, done, complete),
      KEEL_ROW(posted, rts_empty, done, fin_and_complete),
      KEEL_ROW(posted, rts_read, reading, read),
      KEEL_ROW(posted, rts_push, receiving, send_rtr),
      KEEL_ROW(posted, cancel, done, withdraw),
      KEEL_ROW(posted, hard_deadline, done, withdraw),
      KEEL_ROW(posted, lost, done, fail),

      KEEL_ROW(reading, read_refused, receiving, send_rtr),
      KEEL_ROW(reading, last_byte, done, fin_and_complete),
      KEEL_ROW(reading, cancel, reading, none),
      KEEL_ROW(reading, hard_deadline, reading, give_up_endpoint),
      KEEL_ROW(reading, lost, done, fail),

      KEEL_ROW(receiving, last_byte, done, fin_and_complete),
      KEEL_ROW(receiving, cancel, receiving, none),
      KEEL_ROW(receiving, hard_deadline, receiving, give_up_endpoint),
      KEEL_ROW(receiving, lost, done, fail),
  });
};

}  // namespace keel::detail
