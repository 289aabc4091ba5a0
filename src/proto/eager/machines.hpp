// The eager protocol: one packet carries the whole message.
#pragma once

#include "proto/machine.hpp"

namespace keel::detail {

/// A send that the lane could not take at once. One that it takes needs no state at all.
struct EagerSend {
  static constexpr std::string_view name = "eager send";

  enum class State : std::uint8_t { queued, done };
  enum class Event : std::uint8_t {
    accepted,   // by the lane
    no_budget,  // the receiver has no room left for this sender
    cancel,     // or a deadline of either kind
    lost,       // the endpoint has ended
  };
  enum class Action : std::uint8_t { complete, become_rendezvous, withdraw, fail_unsent };

  static constexpr auto rows = std::to_array<Transition<State, Event, Action>>({
      KEEL_ROW(queued, accepted, done, complete),
      KEEL_ROW(queued, no_budget, done, become_rendezvous),
      KEEL_ROW(queued, cancel, done, withdraw),
      KEEL_ROW(queued, lost, done, fail_unsent),
  });
};

/// A message that arrived whole before its receive. It outlives its endpoint.
struct EagerMessage {
  static constexpr std::string_view name = "eager message";

  enum class State : std::uint8_t { unexpected, claimed, done };
  enum class Event : std::uint8_t { claim, receive, discard };
  enum class Action : std::uint8_t { set_aside, deliver, drop };

  static constexpr auto rows = std::to_array<Transition<State, Event, Action>>({
      KEEL_ROW(unexpected, claim, claimed, set_aside),
      KEEL_ROW(unexpected, receive, done, deliver),
      KEEL_ROW(unexpected, discard, done, drop),  // by a forced close
      KEEL_ROW(claimed, receive, done, deliver),
      KEEL_ROW(claimed, discard, done, drop),
  });
};

}  // namespace keel::detail
