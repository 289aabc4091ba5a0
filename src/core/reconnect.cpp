// Holds a newer endpoint back behind an older one, and ends those that the peer has given up.
#include "core/reconnect.hpp"

#include "core/connection.hpp"

namespace keel::detail {

void on_input_ended(Connection& connection) noexcept {
  if (connection.has_ended()) connection.given_up_timer.stop();
}

}  // namespace keel::detail
