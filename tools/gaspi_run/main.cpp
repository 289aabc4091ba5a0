// Starts a GASPI job: this host's ranks itself, and each other host's through a copy of itself.
#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>
#include <cstdio>
#include <cstring>

#include "gaspi/run_protocol.hpp"
#include "gaspi_run/address_exchange.hpp"
#include "gaspi_run/children.hpp"
#include "gaspi_run/launch_spec.hpp"
#include "gaspi_run/machine_file.hpp"
#include "keel/context.hpp"
#include "output.hpp"

namespace keel::run {
namespace {

std::string assignment(const std::string& name, const std::string& value) {
  return name + '=' + value;
}

std::string full_path(const char* path) {
  std::array<char, PATH_MAX> full{};
  if (realpath(path, full.data()) != nullptr) return full.data();
  throw std::runtime_error(std::string("cannot resolve ") + path + ": " + std::strerror(errno));
}

std::string quoted_for_shell(const std::string& word) {
  std::string text = "'";
  for (const char letter : word)
    text += letter == '\'' ? std::string("'\\''") : std::string(1, letter);
  return text + "'";
}

void start_ranks(Children& children, const LaunchSpec& spec) {
  unsigned local_rank = 0;
  for (const unsigned rank : spec.ranks) {
    Words environment = spec.environment;
    environment.push_back(assignment(gaspi::local_rank_variable, std::to_string(local_rank++)));
    environment.push_back(assignment(gaspi::rank_variable, std::to_string(rank)));
    children.start_rank(rank, rank == 0 ? spec.first_command : spec.command, environment);
  }
}

int run_agent() {
  const LaunchSpec spec = read_spec(STDIN_FILENO);
  if (chdir(spec.directory.c_str()) != 0) {
    throw std::runtime_error("cannot enter " + spec.directory +
                             " on this host: " + std::strerror(errno));
  }
  for (const std::string& entry : spec.environment) {
    const std::size_t end = entry.find('=');
    setenv(entry.substr(0, end).c_str(), entry.substr(end + 1).c_str(), 1);
  }
  const char* address = std::getenv(gaspi::launcher_variable);
  Children children(true);
  Worker worker = Context::create().value().create_worker().value();
  const Endpoint launcher =
      worker.connect(gaspi::from_hex(address == nullptr ? "" : address)).value();
  start_ranks(children, spec);
  return children.wait(worker, [&](unsigned rank) {
    (void)worker.on_complete(worker.send(launcher, rank, {}), [](const Completion&) {});
  });
}

int run_job(const Options& options) {
  gaspi::make_room_for_descriptors(options.hosts.size());
  Children children(false);
  Worker worker = Context::create().value().create_worker().value();
  AddressExchange exchange(worker, options.hosts.size());
  LaunchSpec spec{{}, full_path("."), options.command, options.first_command, options.environment};
  spec.environment.push_back(
      assignment(gaspi::rank_count_variable, std::to_string(options.hosts.size())));
  spec.environment.push_back(
      assignment(gaspi::launcher_variable, gaspi::to_hex(worker.address().value())));

  std::map<std::string, std::vector<unsigned>> ranks_by_host;
  // This host has several names, and its ranks are numbered together.
  for (unsigned rank = 0; rank < options.hosts.size(); ++rank) {
    const std::string& host = options.hosts[rank];
    ranks_by_host[is_this_host(host) ? "localhost" : host].push_back(rank);
  }
  for (const auto& [host, ranks] : ranks_by_host) {
    spec.ranks = ranks;
    if (is_this_host(host)) {
      start_ranks(children, spec);
      continue;
    }
    Words command = options.remote_shell;
    command.insert(command.end(),
                   {host, quoted_for_shell(full_path("/proc/self/exe")) + " --agent"});
    children.start_shell(host, command, pack_spec(spec), ranks);
  }
  return children.wait(worker, [&](unsigned rank) { exchange.note_ended(rank); });
}

int list_ranks(const Options& options) {
  for (std::size_t rank = 0; rank < options.hosts.size(); ++rank) {
    std::printf("%zu %s\n", rank, options.hosts[rank].c_str());
  }
  tools::flush_output();
  return 0;
}

}  // namespace
}  // namespace keel::run

int main(int argc, char** argv) {
  keel::tools::reserve_closed_streams();
  try {
    const keel::run::Options options = keel::run::parse_options(argc, argv);
    if (options.is_agent) return keel::run::run_agent();
    return options.only_lists ? keel::run::list_ranks(options) : keel::run::run_job(options);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "gaspi_run: %s\n", error.what());
    return 2;
  }
}
