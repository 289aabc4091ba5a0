// Parses GPI-2's options. The first word that is no option starts the program's command line.
#include "gaspi_run/options.hpp"

#include <getopt.h>
#include <unistd.h>

#include <array>
#include <cstdio>
#include <cstdlib>
#include <iterator>
#include <sstream>

#include "gaspi/run_protocol.hpp"
#include "gaspi_run/machine_file.hpp"
#include "output.hpp"

namespace keel::run {
namespace {

constexpr const char* usage =
    R"(usage: gaspi_run (-n COUNT | -m FILE) [OPTION...] PROGRAM [ARGUMENT...]

Starts a GASPI job. When a rank dies, the others go on. The exit status is that
of the first rank to fail.

  -n, --nodes COUNT       that many ranks, on this host or from the top of FILE
  -m, --machinefile FILE  a line for each rank: HOST, or HOST:COUNT for several
  -b, --binary PROGRAM    another program for rank 0
  -N, --NUMA              keep the Nth rank of each host on NUMA node N
  -d, --debug             run rank 0 in gdb
  -p, --ping              accepted; a host that cannot be reached is always reported
  -x, --export NAME       pass a variable to other hosts, like KEEL_*, GASPI_*,
                          PATH and LD_LIBRARY_PATH
  -x NAME=VALUE           set a variable for every rank
      --rsh COMMAND       the remote shell (default: $GASPI_RSH, or ssh)
      --list              print each rank's host, and start nothing
  -h, --help
)";

constexpr auto long_options = std::to_array<option>({
    {"nodes", required_argument, nullptr, 'n'},
    {"machinefile", required_argument, nullptr, 'm'},
    {"binary", required_argument, nullptr, 'b'},
    {"NUMA", no_argument, nullptr, 'N'},
    {"debug", no_argument, nullptr, 'd'},
    {"ping", no_argument, nullptr, 'p'},
    {"export", required_argument, nullptr, 'x'},
    {"rsh", required_argument, nullptr, 'r'},
    {"list", no_argument, nullptr, 'l'},
    {"agent", no_argument, nullptr, 'a'},
    {"help", no_argument, nullptr, 'h'},
    {},
});

Words split(const std::string& text) {
  std::istringstream stream(text);
  return {std::istream_iterator<std::string>(stream), {}};
}

Words variables_starting_with(const Words& prefixes) {
  Words found;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    for (const std::string& prefix : prefixes) {
      if (std::string_view(*entry).starts_with(prefix)) found.emplace_back(*entry);
    }
  }
  return found;
}

// Takes the argument of `-x`. Of two entries with one name, the later counts.
void add_export(const std::string& word, Words& environment) {
  const std::string name = word.substr(0, word.find('='));
  if (name.empty())
    throw std::runtime_error("-x is '" + word + "', and must be NAME or NAME=VALUE");
  if (name == word) {
    if (const char* value = std::getenv(name.c_str())) {
      environment.push_back(name + '=' + value);
    } else {
      std::fprintf(stderr, "gaspi_run: -x %s passes nothing, since that variable is not set\n",
                   name.c_str());
    }
    return;
  }
  for (const char* own : {gaspi::rank_variable, gaspi::rank_count_variable,
                          gaspi::local_rank_variable, gaspi::launcher_variable}) {
    if (name == own) throw std::runtime_error("-x cannot set " + name + ", which gaspi_run sets");
  }
  environment.push_back(word);
}

Words choose_hosts(const char* count_text, const char* machine_file) {
  if (count_text == nullptr && machine_file == nullptr) {
    throw std::runtime_error("give -n COUNT or -m FILE; see gaspi_run --help");
  }
  Words hosts = machine_file == nullptr ? Words() : read_machine_file(machine_file);
  if (count_text == nullptr) return hosts;
  const std::size_t most = machine_file == nullptr ? max_ranks : hosts.size();
  const unsigned count = parse_number(count_text).value_or(0);
  if (count == 0 || count > most) {
    throw std::runtime_error("-n is '" + std::string(count_text) + "', and must be from 1 to " +
                             std::to_string(most) +
                             (machine_file == nullptr ? "" : ", the machine file's ranks"));
  }
  hosts.resize(count, "localhost");
  return hosts;
}

}  // namespace

Options parse_options(int argc, char** argv) {
  // By each option's letter, its last argument.
  std::array<const char*, 128> given{};
  given['r'] = std::getenv("GASPI_RSH");
  Words environment = variables_starting_with({"KEEL_", "GASPI_", "PATH=", "LD_LIBRARY_PATH="});
  for (int letter = 0;
       (letter = getopt_long(argc, argv, "+n:m:b:Ndpx:h", long_options.data(), nullptr)) != -1;) {
    if (letter == '?') throw std::runtime_error("see gaspi_run --help");
    if (letter == 'x') add_export(optarg, environment);
    given.at(letter) = optarg == nullptr ? "" : optarg;
  }
  if (given['h'] != nullptr) {
    std::fputs(usage, stdout);
    tools::flush_output();
    std::exit(0);
  }
  Options options;
  options.is_agent = given['a'] != nullptr;
  options.only_lists = given['l'] != nullptr;
  if (options.is_agent) return options;
  options.hosts = choose_hosts(given['n'], given['m']);
  if (options.only_lists) return options;

  if (optind == argc) throw std::runtime_error("name the program to run; see gaspi_run --help");
  options.first_command = options.command = Words(argv + optind, argv + argc);
  if (given['b'] != nullptr) options.first_command.front() = given['b'];
  if (given['d'] != nullptr)
    options.first_command.insert(options.first_command.begin(), {"gdb", "--args"});
  if (given['r'] != nullptr) options.remote_shell = split(given['r']);
  if (options.remote_shell.empty()) options.remote_shell = {"ssh"};
  options.environment = std::move(environment);
  if (given['N'] != nullptr) options.environment.emplace_back("GASPI_SET_NUMA_SOCKET=1");
  return options;
}

}  // namespace keel::run
