// Changes this process's environment so that the programs it starts run on Keel.
#pragma once

#include <cstdint>

#include "run/libraries.hpp"

namespace keel::run {

/// The interface through which MPI reaches Keel.
enum class Interface : std::uint8_t { ucx, ofi };

/// The option with which Open MPI starts each rank through keel-run.
inline constexpr const char* rank_option = "--open-mpi-rank";

/// Makes this job preload the drop-in, in place of redirecting the dynamic linker to it.
void choose_preloading();

/// Sets only variables that the user has not set, and adds to the end of lists.
/// Throws if the interface's library is missing.
void set_up_job(const Libraries& libraries, Interface interface);

/// Gives a rank of Open MPI what `set_up_job` has set on the launcher's node.
void set_up_rank(const Libraries& libraries);

}  // namespace keel::run
