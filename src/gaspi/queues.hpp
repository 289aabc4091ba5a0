// Remote completion, which queues and collectives share.
#pragma once

#include "gaspi/job.hpp"

namespace keel::gaspi {

/// Whether the first `count` writes to `rank` have landed or been lost. If not, it sees to it that
/// an event follows when they have. It needs the lock.
[[nodiscard]] bool has_settled(Job& job, gaspi_rank_t rank, std::uint64_t count);

}  // namespace keel::gaspi
