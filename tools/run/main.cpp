// Runs an unmodified UCX, libfabric or MPI program on Keel.
#include <sys/wait.h>

#include <cstdio>
#include <string_view>

#include "output.hpp"
#include "run/command.hpp"
#include "run/environment.hpp"
#include "run/libraries.hpp"
#include "run/mark_file.hpp"

namespace keel::run {
namespace {

constexpr const char* usage = R"(usage: keel-run [OPTION...] COMMAND [ARGUMENT...]

Runs a UCX, libfabric, MPI or OpenSHMEM program on Keel, also on other nodes:

  keel-run mpirun -n 4 ./app
  keel-run srun -n 4 ./app
  keel-run ucx_perftest -t tag_lat HOST

Variables and launcher options that you set win over keel-run's.

      --ucx      MPI uses Keel's drop-in libucp (the default)
      --ofi      MPI uses Keel's libfabric provider
      --preload  load the drop-in by LD_PRELOAD, and not by LD_AUDIT
  -q, --quiet    do not warn if Keel ends up unused; COMMAND replaces keel-run
      --version
  -h, --help

The exit status is COMMAND's, or 125 if keel-run fails, 126 if COMMAND cannot
be run, and 127 if it is not found.
)";

struct Options {
  Interface interface = Interface::ucx;
  bool preloads = false;
  bool is_quiet = false;
  char** command = nullptr;
};

[[noreturn]] void print_and_exit(const char* text) {
  std::fputs(text, stdout);
  tools::flush_output();
  std::exit(0);
}

// The first word that is no option starts the command.
Options parse_options(char** words) {
  Options options;
  while (*words != nullptr && **words == '-') {
    const std::string_view word = *words++;
    if (word == "--") break;
    if (word == "-h" || word == "--help") print_and_exit(usage);
    if (word == "--version") print_and_exit("keel-run " KEEL_VERSION "\n");
    if (word == "--ucx" || word == "--ofi") {
      options.interface = word == "--ucx" ? Interface::ucx : Interface::ofi;
    } else if (word == "--preload") {
      options.preloads = true;
    } else if (word == "-q" || word == "--quiet") {
      options.is_quiet = true;
    } else {
      throw std::runtime_error("there is no option " + std::string(word) + "; see keel-run --help");
    }
  }
  if (*words == nullptr) throw std::runtime_error("name the command to run; see keel-run --help");
  options.command = words;
  return options;
}

// Returns the command's status from `waitpid`.
int run_and_check(const Libraries& libraries, const Options& options) {
  const MarkFile marks;
  set_up_job(libraries, options.interface);
  const int status = supervise(options.command);
  const bool has_finished = WIFEXITED(status) && WEXITSTATUS(status) != cannot_execute &&
                            WEXITSTATUS(status) != not_found;
  if (has_finished && marks.shows_keel_unused()) {
    std::fprintf(stderr,
                 "keel-run: warning: %s did not use Keel. Check that the program or its MPI loads "
                 "libucp.so.0 or libfabric, and that no option chooses another transport.\n",
                 options.command[0]);
  }
  return status;
}

[[noreturn]] void run(char** words) {
  if (words[0] != nullptr && words[1] != nullptr && std::string_view(words[0]) == rank_option) {
    set_up_rank(find_libraries());
    execute_rank(words + 1);
  }
  const Options options = parse_options(words);
  const Libraries libraries = find_libraries();
  if (options.preloads) choose_preloading();
  if (!options.is_quiet && !has_outer_mark_file()) end_like(run_and_check(libraries, options));
  set_up_job(libraries, options.interface);
  execute(options.command);
}

}  // namespace
}  // namespace keel::run

int main(int argc, char** argv) {
  try {
    keel::run::run(argc > 0 ? argv + 1 : argv);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "keel-run: %s\n", error.what());
    return keel::run::own_failure;
  }
}
