// Prints the transcript of a group of scenarios, after a line that names the library.
#include <sys/wait.h>
#include <unistd.h>

#include <map>
#include <string_view>

#include "ucp/scenarios/scenario.hpp"

namespace keel::ucp_test {
namespace {

bool uses_shm = false;

std::map<std::string, void (*)()>& scenarios() {
  static std::map<std::string, void (*)()> all;
  return all;
}

void name_library() {
  const Context context;
  const std::string info = printed([&](FILE* out) { ucp_context_print_info(context, out); });
  std::cout << (info.find("Keel") != std::string::npos ? "Keel " : "UCX ")
            << ucp_get_version_string() << std::endl;
}

/// Runs `body` in a child, so that a crash or a hang costs only its own lines.
bool run_apart(void (*body)()) {
  const pid_t child = fork();
  if (child == 0) {
    alarm(120);
    std::set_terminate([] {
      try {
        if (const auto error = std::current_exception()) std::rethrow_exception(error);
      } catch (const std::exception& error) {
        say("FAILED:", error.what());
      }
      _exit(1);
    });
    body();
    std::exit(0);
  }
  int status = -1;
  waitpid(child, &status, 0);
  if (WIFSIGNALED(status)) say("FAILED: signal", WTERMSIG(status));
  return status == 0;
}

int run(std::string_view transport, std::string_view prefix) {
  uses_shm = transport == "shm";
  setenv("UCX_TLS", uses_shm ? "sm,self" : "tcp,self", 1);
  bool has_passed = run_apart(name_library);
  int count = 0;
  for (const auto& [name, body] : scenarios()) {
    if (!name.starts_with(prefix)) continue;
    std::cout << name << std::endl;
    // A listener needs TCP.
    if (uses_shm) setenv("UCX_TLS", name.starts_with("listener") ? "sm,self,tcp" : "sm,self", 1);
    has_passed = run_apart(body) && has_passed;
    ++count;
  }
  return has_passed && count > 0 ? 0 : 1;
}

}  // namespace

bool add_scenario(const char* name, void (*body)()) {
  return scenarios().emplace(name, body).second;
}

bool is_over_shm() { return uses_shm; }

}  // namespace keel::ucp_test

int main(int argc, char** argv) {
  if (argc == 2 || argc == 3) return keel::ucp_test::run(argv[1], argc == 3 ? argv[2] : "");
  std::cerr << "usage: " << argv[0] << " shm|tcp [PREFIX]\n";
  return 2;
}
