// Gives back the memory that a burst of requests or messages has left behind.
#pragma once

namespace keel::detail {

class WorkerImpl;

/// Does nothing unless there is much to give back.
void trim(WorkerImpl& worker) noexcept;
/// Waits a moment first, since a program that works in bursts is about to need the memory again.
[[gnu::cold]] void trim_soon(WorkerImpl& worker) noexcept;

}  // namespace keel::detail
