// The state machine of an offer, which is an RTS that arrived before its receive.
#pragma once

#include "proto/machine.hpp"

namespace keel::detail {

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

}  // namespace keel::detail
