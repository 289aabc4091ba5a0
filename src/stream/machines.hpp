// The state machine of a send on a byte stream.
#pragma once

#include "proto/machine.hpp"

namespace keel::detail {

struct StreamSend {
  static constexpr std::string_view name = "stream send";

  enum class State : std::uint8_t {
    queued,
    sending,  // a part has gone out, so withdrawing the rest would leave a gap in the stream
    done,
  };
  enum class Event : std::uint8_t { fragment_sent, last_byte, cancel, hard_deadline, lost };
  enum class Action : std::uint8_t {
    none,
    complete,
    withdraw,
    give_up_endpoint,
    fail_unsent,
    fail_unknown,
  };

  static constexpr auto rows = std::to_array<Transition<State, Event, Action>>({
      KEEL_ROW(queued, fragment_sent, sending, none),
      KEEL_ROW(queued, last_byte, done, complete),
      KEEL_ROW(queued, cancel, done, withdraw),
      KEEL_ROW(queued, hard_deadline, done, withdraw),
      KEEL_ROW(queued, lost, done, fail_unsent),

      KEEL_ROW(sending, fragment_sent, sending, none),
      KEEL_ROW(sending, last_byte, done, complete),
      KEEL_ROW(sending, cancel, sending, none),
      KEEL_ROW(sending, hard_deadline, sending, give_up_endpoint),
      KEEL_ROW(sending, lost, done, fail_unknown),
  });
};

}  // namespace keel::detail
