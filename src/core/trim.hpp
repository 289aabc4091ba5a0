// Gives back the memory that a burst of requests or messages has left behind.
#pragma once

namespace keel::detail {

class Engine;

/// Does nothing unless there is much to give back.
void trim(Engine& engine) noexcept;
/// Waits a moment first, since a program that works in bursts is about to need the memory again.
[[gnu::cold]] void trim_soon(Engine& engine) noexcept;

}  // namespace keel::detail
