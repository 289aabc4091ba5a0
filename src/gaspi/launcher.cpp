// Tells from the environment which launcher started this process.
#include "gaspi/launcher.hpp"

#include <cstdlib>

#include "gaspi/run_protocol.hpp"

namespace keel::gaspi {
namespace {

class NoLauncher final : public Launcher {
 public:
  Addresses exchange(Worker& worker) override { return {worker.address().value()}; }
};

bool is_set(const char* name) { return !variable(name).empty(); }

}  // namespace

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

unsigned number_variable(const char* name) {
  if (const auto number = parse_number(variable(name))) return *number;
  throw std::runtime_error(std::string(name) + " is '" + variable(name) +
                           "', and must be a number");
}

// Launchers run inside each other's jobs, so the innermost comes first.
std::unique_ptr<Launcher> find_launcher() {
  if (is_set(launcher_variable)) return make_run_launcher();
  const bool is_slurm_step = is_set("SLURM_STEP_NUM_TASKS");
  // Slurm's own PMI is left to MPI, which may speak another version on the same descriptor.
  const bool offers_pmi = is_set("PMI_FD") || is_set("PMI_PORT");
  if (offers_pmi && (!is_slurm_step || is_set("MPI_LOCALRANKID"))) return make_pmi_launcher();
  if (is_set("PMIX_RANK")) return make_pmix_launcher();
  // Each rank would otherwise take itself for a job of one.
  for (const char* name : {rank_count_variable, "PMI_SIZE", "OMPI_COMM_WORLD_SIZE",
                           "MV2_COMM_WORLD_SIZE", "MPI_LOCALNRANKS"}) {
    if (is_slurm_step || !is_set(name) || variable(name) == "1") continue;
    throw std::runtime_error(std::string(name) +
                             " is set, but by a launcher that offers no way to find the other "
                             "ranks; use Keel's gaspi_run, srun, mpirun or mpiexec");
  }
  if (is_slurm_step) return make_slurm_launcher();
  return std::make_unique<NoLauncher>();
}

}  // namespace keel::gaspi
