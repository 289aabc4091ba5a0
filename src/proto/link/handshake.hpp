// The two sides of the wireup handshake on one lane: HELLO, CHALLENGE, an optional exchange of
// UPGRADEs that moves it to a second lane, REQUEST, and then ACCEPT or REFUSE. On a further lane of
// a bond, JOIN and JOINED take the places of REQUEST and ACCEPT. A deferred listener first takes an
// APPLY, and after its ADMIT the handshake starts again.
#pragma once

#include "proto/machine.hpp"

namespace keel::detail {

/// A packet that has no row counts as `failed`.
struct ClientHandshake {
  static constexpr std::string_view name = "client handshake";

  enum class State : std::uint8_t {
    hello_sent,
    choosing,         // the right worker has answered; the client picks the lane for its REQUEST
    standby,          // kept as a fallback while a better transport is tried
    offered,          // has sent its QP address, and waits for the server's
    testing,          // waits to see whether the second lane reaches the server
    requested,        // the server may accept at any moment
    requested_early,  // the same, but the CHALLENGE has yet to come
    applied,          // waits for the program behind a deferred listener
    done,
  };
  enum class Event : std::uint8_t {
    challenge,
    upgrade_reply,
    accept,
    admit,
    try_again,    // a REFUSE that invites another dial
    hung_up,      // the server has closed the lane without a REFUSE
    interrupted,  // the lane has broken, and the REQUEST has asked for a bond
    failed,       // any other REFUSE, or any other failure of the lane
    upgrade_works,
    upgrade_failed,
    set_aside,
    resumed,
    offer_sent,
    request_sent,
    apply_sent,
    lost,  // the connector has no more use for this lane
  };
  enum class Action : std::uint8_t {
    none,
    handle,  // the packet's handler runs
    request_on_second_lane,
    request_on_first_lane,
    redial,
    count_and_redial,  // only so many hang-ups are tolerated
    repeat_request,    // on a new lane; the server finds the bond, if it has accepted already
    try_next_route,
    drop_standby,
    fail_endpoint,
  };

  static constexpr auto rows = std::to_array<Transition<State, Event, Action>>({
      KEEL_ROW(hello_sent, challenge, choosing, handle),
      KEEL_ROW(hello_sent, request_sent, requested_early, none),
      KEEL_ROW(hello_sent, try_again, done, redial),
      KEEL_ROW(hello_sent, hung_up, done, count_and_redial),
      KEEL_ROW(hello_sent, failed, done, try_next_route),
      KEEL_ROW(hello_sent, lost, done, none),

      // Another dial is made only if the server has claimed none of the early data.
      KEEL_ROW(requested_early, challenge, requested, handle),
      KEEL_ROW(requested_early, accept, done, handle),  // a busy lane had not taken the CHALLENGE
      KEEL_ROW(requested_early, try_again, done, redial),
      KEEL_ROW(requested_early, hung_up, done, count_and_redial),
      KEEL_ROW(requested_early, failed, done, try_next_route),
      KEEL_ROW(requested_early, lost, done, none),

      KEEL_ROW(applied, admit, hello_sent, handle),
      KEEL_ROW(applied, try_again, done, redial),
      KEEL_ROW(applied, hung_up, done, count_and_redial),
      KEEL_ROW(applied, failed, done, fail_endpoint),
      KEEL_ROW(applied, lost, done, none),

      KEEL_ROW(choosing, apply_sent, applied, none),
      KEEL_ROW(choosing, set_aside, standby, none),
      KEEL_ROW(choosing, offer_sent, offered, none),
      KEEL_ROW(choosing, request_sent, requested, none),
      KEEL_ROW(choosing, lost, done, none),

      KEEL_ROW(standby, resumed, choosing, none),
      KEEL_ROW(standby, failed, done, drop_standby),
      KEEL_ROW(standby, lost, done, none),

      KEEL_ROW(offered, upgrade_reply, testing, handle),
      KEEL_ROW(offered, upgrade_failed, offered, none),  // the reply must still be read
      KEEL_ROW(offered, try_again, done, redial),
      KEEL_ROW(offered, hung_up, done, count_and_redial),
      KEEL_ROW(offered, failed, done, fail_endpoint),
      KEEL_ROW(offered, lost, done, none),

      KEEL_ROW(testing, upgrade_works, requested, request_on_second_lane),
      KEEL_ROW(testing, upgrade_failed, choosing, request_on_first_lane),
      KEEL_ROW(testing, try_again, done, redial),
      KEEL_ROW(testing, hung_up, done, count_and_redial),
      KEEL_ROW(testing, failed, done, fail_endpoint),
      KEEL_ROW(testing, lost, done, none),

      KEEL_ROW(requested, accept, done, handle),
      KEEL_ROW(requested, try_again, done, redial),
      KEEL_ROW(requested, hung_up, done, fail_endpoint),  // the server may have accepted
      KEEL_ROW(requested, interrupted, done, repeat_request),
      KEEL_ROW(requested, failed, done, fail_endpoint),
      KEEL_ROW(requested, lost, done, none),
  });
};

/// A packet that has no row counts as `other_packet`, and without a row for that is an error.
struct ServerHandshake {
  static constexpr std::string_view name = "server handshake";

  enum class State : std::uint8_t {
    awaits_hello,
    challenged,  // waits for a REQUEST, or for the offer of an upgrade
    answered,    // has replied to the offer, and waits for a REQUEST on either lane
    deciding,    // finds the endpoint for a worker that has come by address
    parked,      // the REQUEST waits until another endpoint with that worker opens or ends
    refusing,    // waits for the lane to take the REFUSE
    done,
  };
  enum class Event : std::uint8_t {
    hello,
    offer,
    request,
    upgraded_request,  // on the second lane
    application,
    early,  // a message that has not waited for the ACCEPT
    other_packet,
    by_address,  // the REQUEST is valid, and is for the worker and not for a listener
    retry,
    first_request,   // this worker has no endpoint in the way, and none that is connecting
    older_endpoint,  // one with that worker must end first
    ours_wins,       // this worker's own REQUEST has crossed the client's, and takes precedence
    ours_replaced,   // the client has accepted this worker's REQUEST, and ended that endpoint
    theirs_wins,
    accepted,
    handed_over,  // to the context, until the program answers
    refused,
    refusal_sent,
    lost,  // the lane has failed, or the acceptor has dropped it
  };
  enum class Action : std::uint8_t {
    none,
    challenge,
    answer_offer,
    check_lane_and_request,  // the first lane may be one that carries no messages
    check_request,
    check_application,
    deliver_early,
    drop,
    decide,
    create_endpoint,
    park,
    park_behind_ours,
    drain_ours_and_park,
    withdraw_ours_and_accept,
  };

  static constexpr auto rows = std::to_array<Transition<State, Event, Action>>({
      KEEL_ROW(awaits_hello, hello, challenged, challenge),
      KEEL_ROW(awaits_hello, refused, refusing, none),
      KEEL_ROW(awaits_hello, lost, done, none),

      KEEL_ROW(challenged, offer, answered, answer_offer),
      KEEL_ROW(challenged, request, challenged, check_lane_and_request),
      KEEL_ROW(challenged, application, challenged, check_application),
      KEEL_ROW(challenged, handed_over, done, none),
      KEEL_ROW(challenged, by_address, deciding, decide),
      KEEL_ROW(challenged, accepted, done, none),
      KEEL_ROW(challenged, refused, refusing, none),
      KEEL_ROW(challenged, lost, done, none),

      KEEL_ROW(answered, request, answered, check_lane_and_request),
      KEEL_ROW(answered, upgraded_request, answered, check_request),
      KEEL_ROW(answered, by_address, deciding, decide),
      KEEL_ROW(answered, accepted, done, none),
      KEEL_ROW(answered, refused, refusing, none),
      KEEL_ROW(answered, lost, done, none),

      KEEL_ROW(deciding, first_request, deciding, create_endpoint),
      KEEL_ROW(deciding, older_endpoint, parked, park),
      // A refusal would leave the client waiting for ever if this worker's REQUEST then failed.
      KEEL_ROW(deciding, ours_wins, parked, park_behind_ours),
      KEEL_ROW(deciding, ours_replaced, parked, drain_ours_and_park),
      KEEL_ROW(deciding, theirs_wins, done, withdraw_ours_and_accept),
      KEEL_ROW(deciding, accepted, done, none),
      KEEL_ROW(deciding, refused, refusing, none),

      KEEL_ROW(parked, retry, deciding, decide),
      KEEL_ROW(parked, early, parked, deliver_early),
      KEEL_ROW(parked, other_packet, done, drop),  // the client withdraws its REQUEST
      KEEL_ROW(parked, lost, done, none),

      KEEL_ROW(refusing, other_packet, refusing, none),
      KEEL_ROW(refusing, refusal_sent, done, none),
      KEEL_ROW(refusing, lost, done, none),
  });
};

}  // namespace keel::detail
