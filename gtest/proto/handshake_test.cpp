// What the tables of the wireup handshake promise.
#include "proto/link/handshake.hpp"

#include <gtest/gtest.h>

#include <initializer_list>
#include <optional>

namespace keel::detail {
namespace {

using ClientState = ClientHandshake::State;
using ClientEvent = ClientHandshake::Event;
using ServerState = ServerHandshake::State;
using ServerEvent = ServerHandshake::Event;

// The state after `events`, or nothing if one of them has no row.
template <class Table>
std::optional<typename Table::State> state_after(
    std::initializer_list<typename Table::Event> events) {
  typename Table::State state{};
  for (const auto event : events) {
    const auto* row = Machine<Table>::find(state, event);
    if (row == nullptr) return std::nullopt;
    state = row->to;
  }
  return state;
}

TEST(ClientHandshake, RequestsOnTheFirstLaneIfTheUpgradeFails) {
  using enum ClientHandshake::Event;
  EXPECT_EQ(state_after<ClientHandshake>(
                {challenge, offer_sent, upgrade_reply, upgrade_failed, request_sent}),
            ClientState::requested);
}

TEST(ClientHandshake, ReadsTheReplyToItsOfferEvenIfTheSecondLaneHasFailed) {
  using enum ClientHandshake::Event;
  EXPECT_EQ(state_after<ClientHandshake>({challenge, offer_sent, upgrade_failed, request_sent}),
            std::nullopt);
  EXPECT_EQ(state_after<ClientHandshake>({challenge, offer_sent, upgrade_failed, upgrade_reply}),
            ClientState::testing);
}

TEST(ClientHandshake, TakesAnAcceptOnlyAfterItsRequest) {
  for (const auto& row : ClientHandshake::rows) {
    const bool has_requested =
        row.from == ClientState::requested || row.from == ClientState::requested_early;
    EXPECT_TRUE(row.event != ClientEvent::accept || has_requested) << row.text;
  }
}

TEST(ClientHandshake, DialsNoMoreOnceTheServerMayHaveAccepted) {
  for (const ClientEvent event : {ClientEvent::hung_up, ClientEvent::failed}) {
    const auto* row = Machine<ClientHandshake>::find(ClientState::requested, event);
    ASSERT_NE(row, nullptr);
    EXPECT_EQ(row->action, ClientHandshake::Action::fail_endpoint);
  }
}

// `choosing` lasts only for one call, so no lane can fail in it.
TEST(ClientHandshake, CanBeDroppedInEveryStateAndFailWhereverItWaits) {
  for (const auto& row : ClientHandshake::rows) {
    EXPECT_NE(Machine<ClientHandshake>::find(row.from, ClientEvent::lost), nullptr) << row.text;
    if (row.from == ClientState::choosing) continue;
    EXPECT_NE(Machine<ClientHandshake>::find(row.from, ClientEvent::failed), nullptr) << row.text;
  }
}

TEST(ServerHandshake, AnswersOneOfferAtMost) {
  using enum ServerHandshake::Event;
  EXPECT_EQ(state_after<ServerHandshake>({hello, offer}), ServerState::answered);
  EXPECT_EQ(state_after<ServerHandshake>({hello, offer, offer}), std::nullopt);
  EXPECT_EQ(state_after<ServerHandshake>({offer}), std::nullopt);
}

TEST(ServerHandshake, TakesARequestOnEitherLaneOnlyAfterAnOffer) {
  using enum ServerHandshake::Event;
  EXPECT_EQ(state_after<ServerHandshake>({hello, offer, request, accepted}), ServerState::done);
  EXPECT_EQ(state_after<ServerHandshake>({hello, offer, upgraded_request, accepted}),
            ServerState::done);
  EXPECT_EQ(state_after<ServerHandshake>({hello, upgraded_request}), std::nullopt);
}

TEST(ServerHandshake, ParksTheLoserOfACrossingAndCanStillAcceptIt) {
  using enum ServerHandshake::Event;
  EXPECT_EQ(state_after<ServerHandshake>({hello, request, by_address, ours_wins}),
            ServerState::parked);
  EXPECT_EQ(
      state_after<ServerHandshake>({hello, request, by_address, ours_wins, retry, theirs_wins}),
      ServerState::done);
}

// `deciding` lasts only for one call, which runs no code of the user's.
TEST(ServerHandshake, CanRefuseUntilItHasDecidedAndBeDroppedWhereverItWaits) {
  for (const auto& row : ServerHandshake::rows) {
    const auto has = [&](ServerEvent event) {
      return Machine<ServerHandshake>::find(row.from, event) != nullptr;
    };
    const bool is_undecided = row.from <= ServerState::deciding;
    EXPECT_EQ(has(ServerEvent::refused), is_undecided) << row.text;
    EXPECT_TRUE(has(ServerEvent::lost) || row.from == ServerState::deciding) << row.text;
  }
}

}  // namespace
}  // namespace keel::detail
