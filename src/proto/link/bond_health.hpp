// Whether a bond can reach its peer. A lane *works* if it has neither failed nor stalled.
#pragma once

#include "proto/machine.hpp"

namespace keel::detail {

struct BondHealth {
  static constexpr std::string_view name = "bond";

  enum class State : std::uint8_t {
    opening,       // the first lane is in its handshake
    connected,     // some lane works
    reconnecting,  // none works, and `peer_timeout` is running
    draining,      // the peer has ended its side, and other lanes may still bring its last bytes
    ended,
  };
  enum class Event : std::uint8_t {
    restored,  // a lane has joined or recovered
    outage,    // the last lane that worked has failed or stalled
    peer_ended,
    lost,  // the endpoint has ended, or the bond has given up
  };
  enum class Action : std::uint8_t { none, start_outage, end_outage, drain };

  static constexpr auto rows = std::to_array<Transition<State, Event, Action>>({
      KEEL_ROW(opening, restored, connected, none),
      KEEL_ROW(opening, lost, ended, none),

      KEEL_ROW(connected, outage, reconnecting, start_outage),
      KEEL_ROW(connected, peer_ended, draining, drain),
      KEEL_ROW(connected, lost, ended, none),

      KEEL_ROW(reconnecting, restored, connected, end_outage),
      KEEL_ROW(reconnecting, peer_ended, draining, drain),
      KEEL_ROW(reconnecting, lost, ended, none),

      KEEL_ROW(draining, lost, ended, none),
  });
};

}  // namespace keel::detail
