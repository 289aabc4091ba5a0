// The part of keel-run's check for an unused Keel that runs inside each process.
//
// Only processes on keel-run's own node can reach its mark file. So launchers and ranks sign that
// file, which tells keel-run whether the job ran elsewhere. If it did, rank 0 gives the warning.
#include <dlfcn.h>
#include <link.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <initializer_list>
#include <string_view>

#include "util/run_mark.hpp"

namespace keel::run {
namespace {

// Programs that may start processes on other nodes.
constexpr auto launchers = std::to_array<std::string_view>(
    {"mpirun", "mpiexec", "oshrun", "shmemrun", "orterun", "prterun", "prun", "srun", "sbatch",
     "salloc", "aprun", "jsrun", "flux", "ssh", "rsh", "pdsh"});

// True in rank 0 of a job, if that cannot reach the mark file and has not used Keel so far.
std::atomic<bool> owes_warning = false;

bool is_launcher() {
  // Distributions add suffixes, as in mpirun.openmpi and mpiexec-mpich.
  const std::string_view name(program_invocation_short_name);
  const std::string_view stem(name.data(), std::min(name.find_first_of(".-"), name.size()));
  return std::ranges::find(launchers, stem) != launchers.end();
}

const char* first_variable(std::initializer_list<const char*> names) {
  for (const char* name : names) {
    if (const char* value = std::getenv(name)) return value;
  }
  return nullptr;
}

// A rank's wrapper script and the tools that it calls have the rank's variables too, but no MPI.
bool has_run_mpi() {
  if (void* query = dlsym(RTLD_DEFAULT, "PMPI_Initialized")) {
    int is_initialized = 0;
    reinterpret_cast<int (*)(int*)>(query)(&is_initialized);
    return is_initialized != 0;
  }
  // An interpreter keeps the symbols of its modules out of the global scope.
  const auto is_mpi = [](dl_phdr_info* library, std::size_t, void*) {
    const std::string_view path(library->dlpi_name);
    return static_cast<int>(path.find("/libmpi.so") != std::string_view::npos ||
                            path.find("/libmpich.so") != std::string_view::npos);
  };
  return dl_iterate_phdr(is_mpi, nullptr) != 0;
}

[[gnu::constructor]] void sign_mark_file() {
  if (std::getenv(run_mark_variable) == nullptr) return;
  if (is_launcher()) {
    append_run_mark(RunMark::launcher);
    return;
  }
  const char* rank = first_variable({"PMIX_RANK", "PMI_RANK", "OMPI_COMM_WORLD_RANK"});
  if (rank != nullptr && append_run_mark(RunMark::rank)) return;
  // Slurm sets this in a batch script too, so it does not prove that a rank has run on this node.
  if (rank == nullptr) rank = std::getenv("SLURM_PROCID");
  if (rank != nullptr && std::string_view(rank) == "0") owes_warning = true;
}

[[gnu::destructor]] void warn_if_unused() {
  if (!owes_warning || !has_run_mpi()) return;
  std::fprintf(stderr,
               "keel-run: warning: rank 0 (%s) did not use Keel. Check that its MPI is built with "
               "UCX or libfabric, and that no option chooses another transport.\n",
               program_invocation_short_name);
}

}  // namespace
}  // namespace keel::run

void keel_run_note_use() noexcept { keel::run::owes_warning = false; }
