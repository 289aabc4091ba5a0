// The order of the successive endpoints between two workers that know each other by address.
#pragma once

namespace keel::detail {

struct Connection;

/// The endpoint can deliver no more messages: the peer's CLOSE has come, or it has ended.
void on_input_ended(Connection& connection) noexcept;

}  // namespace keel::detail
