// A state machine as a table of rows: from, event, to, action. It does no I/O, reads no clock and
// allocates nothing. Whoever owns the state carries the action out.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

namespace keel::detail {

template <class State, class Event, class Action>
struct Transition {
  State from;
  Event event;
  State to;
  Action action;
  std::string_view text;
};

/// One row, inside a scope that names `State`, `Event` and `Action`.
#define KEEL_ROW(from, event, to, action) \
  { State::from, Event::event, State::to, Action::action, #from " + " #event " -> " #to }

/// `Table` has the enums `State`, `Event` and `Action`, a `name` and its `rows`.
template <class Table>
class Machine {
 public:
  using Row = typename decltype(Table::rows)::value_type;

  /// Null if the table has no such row: the event is not allowed in that state.
  [[nodiscard]] static constexpr const Row* find(typename Table::State state,
                                                 typename Table::Event event) noexcept {
    const std::uint8_t entry =
        index[static_cast<std::size_t>(state)][static_cast<std::size_t>(event)];
    return entry == 0 ? nullptr : &Table::rows[entry - 1];
  }

  /// Empty for a final state, which has no row.
  [[nodiscard]] static constexpr std::string_view name_of(typename Table::State state) noexcept {
    const auto row = std::ranges::find(Table::rows, state, &Row::from);
    return row == Table::rows.end() ? "" : row->text.substr(0, row->text.find(' '));
  }

 private:
  static constexpr std::size_t most_enumerators = 32;

  // The row's number plus one, by state and event.
  static constexpr auto index = [] {
    std::array<std::array<std::uint8_t, most_enumerators>, most_enumerators> table{};
    std::uint8_t number = 0;
    for (const Row& row : Table::rows) {
      table.at(static_cast<std::size_t>(row.from)).at(static_cast<std::size_t>(row.event)) =
          ++number;
    }
    return table;
  }();
};

}  // namespace keel::detail
