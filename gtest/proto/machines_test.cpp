// What must hold of every state machine's table.
#include "core/endpoint/protocols.hpp"

#include <gtest/gtest.h>

#include <set>

namespace keel::detail {
namespace {

// The states that can be reached from `start`, and `start`.
template <class Protocol>
std::set<typename Protocol::State> reachable_from(typename Protocol::State start) {
  std::set states{start};
  for (std::size_t round = 0; round < Protocol::rows.size(); ++round) {
    for (const auto& row : Protocol::rows) {
      if (states.contains(row.from)) states.insert(row.to);
    }
  }
  return states;
}

// Such a machine serves one transfer after another, and so ends where it began.
template <class Protocol>
constexpr bool is_cyclic = requires {
  Protocol::State::idle;
};

template <class Protocol>
constexpr auto last_state() {
  if constexpr (is_cyclic<Protocol>) {
    return Protocol::State::idle;
  } else if constexpr (requires { Protocol::State::ended; }) {
    return Protocol::State::ended;
  } else {
    return Protocol::State::done;
  }
}

TEST(Machines, FindEachRowAndSoHaveNoDuplicate) {
  for_each_machine([]<class Protocol>(Protocol) {
    for (const auto& row : Protocol::rows) {
      EXPECT_EQ(Machine<Protocol>::find(row.from, row.event), &row) << row.text;
    }
  });
}

TEST(Machines, ReachEveryStateFromTheFirst) {
  for_each_machine([]<class Protocol>(Protocol) {
    const auto states = reachable_from<Protocol>({});
    const auto highest = is_cyclic<Protocol> ? *states.rbegin() : last_state<Protocol>();
    EXPECT_EQ(states.size(), static_cast<std::size_t>(highest) + 1) << Protocol::name;
    for (const auto& row : Protocol::rows) EXPECT_TRUE(states.contains(row.from)) << row.text;
  });
}

TEST(Machines, CanEndFromEveryStateAndNeverLeaveTheEnd) {
  for_each_machine([]<class Protocol>(Protocol) {
    for (const auto& row : Protocol::rows) {
      EXPECT_TRUE(reachable_from<Protocol>(row.to).contains(last_state<Protocol>())) << row.text;
      EXPECT_TRUE(is_cyclic<Protocol> || row.from != last_state<Protocol>()) << row.text;
    }
  });
}

template <class Protocol>
void expect_allowed_everywhere(std::initializer_list<typename Protocol::Event> events) {
  for (const auto& row : Protocol::rows) {
    for (const auto event : events) {
      EXPECT_NE(Machine<Protocol>::find(row.from, event), nullptr) << row.text;
    }
    if (row.event == Protocol::Event::lost) {
      EXPECT_EQ(row.to, last_state<Protocol>()) << row.text;
    }
  }
}

TEST(Machines, TakeACancelADeadlineOrALossInAnyState) {
  using Send = RendezvousSend::Event;
  expect_allowed_everywhere<EagerSend>({EagerSend::Event::cancel, EagerSend::Event::lost});
  expect_allowed_everywhere<RendezvousSend>({Send::cancel, Send::hard_deadline, Send::lost});
  expect_allowed_everywhere<Receive>(
      {Receive::Event::cancel, Receive::Event::hard_deadline, Receive::Event::lost});
  expect_allowed_everywhere<RmaRequest>(
      {RmaRequest::Event::cancel, RmaRequest::Event::hard_deadline, RmaRequest::Event::lost});
  expect_allowed_everywhere<Link>({Link::Event::lost});
}

}  // namespace
}  // namespace keel::detail
