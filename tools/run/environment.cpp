// Hydra and srun copy the whole environment to other nodes, but Open MPI copies only OMPI_*. Its
// setting for more, mca_base_env_list, would forbid the user's own -x. So the variables travel
// under a prefix, and keel-run restores them as Open MPI's agent for starting a rank.
#include "run/environment.hpp"

#include <gnu/libc-version.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <cstring>
#include <span>
#include <stdexcept>
#include <string_view>
#include <vector>

#include "util/run_mark.hpp"

namespace keel::run {
namespace {

struct Default {
  const char* name;
  const char* value;
};

constexpr auto ucx_defaults = std::to_array<Default>({
    {"OMPI_MCA_pml", "ucx"},
    // Only `sm` has MPI_Win_allocate_shared in every version.
    {"OMPI_MCA_osc", "ucx,sm"},
    // Without these two, Open MPI takes UCX only if that lists a Mellanox NIC.
    {"OMPI_MCA_pml_ucx_tls", "any"},
    {"OMPI_MCA_pml_ucx_devices", "any"},
    {"MPIR_CVAR_CH4_NETMOD", "ucx"},
});

constexpr auto ofi_defaults = std::to_array<Default>({
    {"OMPI_MCA_pml", "cm"},
    {"OMPI_MCA_mtl", "ofi"},
    {"OMPI_MCA_mtl_ofi_provider_include", "keel"},
    {"OMPI_MCA_btl", "self,ofi"},
    // Versions 4.1 and 5 have different components, and refuse a list that names a missing one.
    {"OMPI_MCA_osc", "^ucx"},
    {"MPIR_CVAR_CH4_NETMOD", "ofi"},
});

constexpr auto common_defaults = std::to_array<Default>({
    // MPICH would otherwise use its own shared memory within a node.
    {"MPIR_CVAR_NOLOCAL", "1"},
});

constexpr const char* preload_variable = "KEELRUN_PRELOAD";
constexpr std::string_view carrier_prefix = "OMPI_KEELRUN_";
constexpr auto carried_prefixes =
    std::to_array<std::string_view>({"KEEL_", "KEELRUN_", "UCX_", "FI_", "ASAN_OPTIONS"});

std::string value_of(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

// A copy, since `setenv` may move the environment.
std::vector<std::pair<std::string, std::string>> all_variables() {
  std::vector<std::pair<std::string, std::string>> variables;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text(*entry);
    const std::size_t end = text.find('=');
    if (end != std::string_view::npos)
      variables.emplace_back(text.substr(0, end), text.substr(end + 1));
  }
  return variables;
}

void set_defaults(std::span<const Default> defaults) {
  for (const auto& [name, value] : defaults) setenv(name, value, 0);
}

void append_path(const char* name, const std::string& path) {
  const std::string list = value_of(name);
  if ((':' + list + ':').find(':' + path + ':') != std::string::npos) return;
  setenv(name, (list.empty() ? path : list + ':' + path).c_str(), 1);
}

// Some clients name their own UCX by an RPATH, which LD_LIBRARY_PATH does not override.
void add_drop_in(const std::string& drop_in, const std::string& redirect) {
  if (value_of("LD_PRELOAD").find("libucp.so") != std::string::npos) return;
  // Before 2.35, any audit library slows down every call from one library to another.
  if (std::getenv(preload_variable) != nullptr || strverscmp(gnu_get_libc_version(), "2.35") < 0) {
    append_path("LD_PRELOAD", drop_in);
  } else {
    append_path("LD_AUDIT", redirect);
    setenv("KEELRUN_DROP_IN", drop_in.c_str(), 1);
    // Under an audit library, glibc sizes the static TLS before it has seen the program's
    // libraries. This is room enough for jemalloc's.
    if (value_of("GLIBC_TUNABLES").find("optional_static_tls") == std::string::npos) {
      append_path("GLIBC_TUNABLES", "glibc.rtld.optional_static_tls=4096");
    }
  }
}

void add_libraries(const Libraries& libraries) {
  if (libraries.drop_in) add_drop_in(*libraries.drop_in, libraries.redirect);
  if (std::getenv(run_mark_variable) != nullptr) append_path("LD_PRELOAD", libraries.use_check);
  if (libraries.provider_directory) {
    append_path("FI_PROVIDER_PATH", *libraries.provider_directory);
    setenv("FI_PROVIDER", "keel", 0);
  }
}

void carry_to_open_mpi_ranks(const Libraries& libraries) {
  for (const auto& [name, value] : all_variables()) {
    const std::string_view variable = name;
    const auto is_prefix = [&](std::string_view prefix) { return variable.starts_with(prefix); };
    if (std::ranges::any_of(carried_prefixes, is_prefix)) {
      setenv((std::string(carrier_prefix) + name).c_str(), value.c_str(), 1);
    }
  }
  // The first is Open MPI 4's name and the second is 5's. An agent of the user's runs after ours.
  const std::string agent = libraries.tool + ' ' + rank_option;
  for (const char* name : {"OMPI_MCA_orte_fork_agent", "PRTE_MCA_odls_base_exec_agent"}) {
    const std::string earlier = value_of(name);
    if (earlier.starts_with(agent)) continue;
    setenv(name, earlier.empty() ? agent.c_str() : (agent + ' ').append(earlier).c_str(), 1);
  }
}

}  // namespace

void choose_preloading() { setenv(preload_variable, "1", 1); }

void set_up_job(const Libraries& libraries, Interface interface) {
  if (interface == Interface::ucx) {
    if (!libraries.drop_in) {
      throw std::runtime_error("there is no keel/ucx/libucp.so.0 in " + libraries.directory +
                               "; build Keel with -DKEEL_WITH_UCP=ON, or give --ofi");
    }
    set_defaults(ucx_defaults);
  } else {
    if (!libraries.provider_directory) {
      throw std::runtime_error("there is no libfabric/libkeel-fi.so in " + libraries.directory +
                               "; build Keel with -DKEEL_WITH_OFI=ON");
    }
    set_defaults(ofi_defaults);
  }
  set_defaults(common_defaults);
  // A program with AddressSanitizer would otherwise refuse to start behind any preloaded library.
  if (value_of("ASAN_OPTIONS").find("verify_asan_link_order") == std::string::npos)
    append_path("ASAN_OPTIONS", "verify_asan_link_order=0");
  add_libraries(libraries);
  carry_to_open_mpi_ranks(libraries);
}

void set_up_rank(const Libraries& libraries) {
  for (const auto& [name, value] : all_variables()) {
    if (name.starts_with(carrier_prefix)) setenv(&name[carrier_prefix.size()], value.c_str(), 0);
  }
  add_libraries(libraries);
}

}  // namespace keel::run
