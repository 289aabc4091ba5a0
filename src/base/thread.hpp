// Starts Keel's own threads.
#pragma once

#include <functional>
#include <thread>

#include "keel/status.hpp"

namespace keel::detail {

/// Runs `body` on a thread that blocks every signal, so that the program's handlers never run on
/// it. `name` has at most 15 characters.
Result<std::thread> start_thread(const char* name, std::function<void()> body);

}  // namespace keel::detail
