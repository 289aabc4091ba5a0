// Diverts `std::terminate` on one thread. Other threads still reach the program's own handler,
// which is put back once no thread has a trap.
#pragma once

#include <functional>

namespace keel::detail::sim {

/// Until it is cleared, `std::terminate` on this thread calls `trap`, which must not return.
void set_terminate_trap(std::function<void()> trap);
/// Does nothing if this thread has no trap. The trap itself may call it.
void clear_terminate_trap();

}  // namespace keel::detail::sim
