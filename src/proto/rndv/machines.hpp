// The tables of a rendezvous. The receiver decides every race, and answers with one FIN.
#pragma once

#include "proto/machine.hpp"

namespace keel::detail {

struct RendezvousSend {
  static constexpr std::string_view name = "rendezvous send";

  enum class State : std::uint8_t {
    queued,      // the RTS has not been sent
    offered,     // the receiver may read the buffer at any time from here on
    cancelling,  // CANCEL has followed the RTS
    pushing,
    pushed,
    done,
  };
  enum class Event : std::uint8_t {
    accepted,  // the lane has taken the RTS, or the last of the data
    cancel,    // or an ordinary deadline
    hard_deadline,
    rtr,
    fin,
    lost,  // the endpoint has ended, and its lane is quiesced
  };
  enum class Action : std::uint8_t {
    none,
    withdraw,
    fail_unsent,
    send_cancel,
    push,
    complete,  // with the FIN's status
    give_up_endpoint,
    fail_unknown,
  };

  static constexpr auto rows = std::to_array<Transition<State, Event, Action>>({
      KEEL_ROW(queued, accepted, offered, none),
      KEEL_ROW(queued, cancel, done, withdraw),
      KEEL_ROW(queued, hard_deadline, done, withdraw),
      KEEL_ROW(queued, lost, done, fail_unsent),

      KEEL_ROW(offered, cancel, cancelling, send_cancel),
      KEEL_ROW(offered, hard_deadline, offered, give_up_endpoint),
      KEEL_ROW(offered, rtr, pushing, push),
      KEEL_ROW(offered, fin, done, complete),
      KEEL_ROW(offered, lost, done, fail_unknown),

      KEEL_ROW(cancelling, cancel, cancelling, none),
      KEEL_ROW(cancelling, hard_deadline, cancelling, give_up_endpoint),
      KEEL_ROW(cancelling, rtr, pushing, push),
      KEEL_ROW(cancelling, fin, done, complete),
      KEEL_ROW(cancelling, lost, done, fail_unknown),

      KEEL_ROW(pushing, accepted, pushed, none),
      KEEL_ROW(pushing, cancel, pushing, none),
      KEEL_ROW(pushing, hard_deadline, pushing, give_up_endpoint),
      KEEL_ROW(pushing, lost, done, fail_unknown),

      KEEL_ROW(pushed, cancel, pushed, none),
      KEEL_ROW(pushed, hard_deadline, pushed, give_up_endpoint),
      KEEL_ROW(pushed, fin, done, complete),
      KEEL_ROW(pushed, lost, done, fail_unknown),
  });
};

/// An RTS that has arrived before its receive.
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
