// Says how to replay the current seed if the process crashes, or hangs in it.
#pragma once

#include <string_view>

namespace keel::tools {

/// Makes a fatal signal, a sanitizer's report or a hang print the crash message.
void install_crash_handlers();
/// Sets the message, and restarts a timer that kills the process if no further call comes in time.
/// An empty message stops the timer.
void set_crash_message(std::string_view message);

}  // namespace keel::tools
