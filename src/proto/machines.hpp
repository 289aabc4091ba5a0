// Every state machine, for code that reports on all of them.
#pragma once

#include "proto/eager/eager.hpp"
#include "proto/link/handshake.hpp"
#include "proto/link/link.hpp"
#include "proto/rndv/receive.hpp"
#include "proto/rndv/send.hpp"
#include "rma/machines.hpp"

namespace keel::detail {

/// Calls `visit(Protocol{})` for each.
template <class Visit>
constexpr void for_each_machine(Visit visit) {
  visit(EagerSend{});
  visit(EagerMessage{});
  visit(RendezvousSend{});
  visit(RendezvousOffer{});
  visit(Receive{});
  visit(ClientHandshake{});
  visit(ServerHandshake{});
  visit(Link{});
  visit(RmaRequest{});
  visit(RmaLanding{});
  visit(RmaServing{});
}

}  // namespace keel::detail
