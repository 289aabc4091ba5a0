// The processes that this one starts: it passes signals on to them, and lets none outlive it.
#pragma once

#include <sys/types.h>

#include <csignal>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "gaspi_run/options.hpp"
#include "keel/worker.hpp"
#include "util/non_movable.hpp"

namespace keel::run {

class Children : NonMovable {
 public:
  /// An agent, which is the launcher's copy on another host, reads signals from its standard input,
  /// and exits when that closes. The constructor returns in a forked child, so it precedes any
  /// worker.
  explicit Children(bool is_agent);
  /// Kills every descendant that is left.
  ~Children();

  void start_rank(unsigned rank, const Words& command, const Words& environment);
  void start_shell(const std::string& host, const Words& command, std::string spec,
                   const std::vector<unsigned>& ranks);

  /// Progresses `worker` until all have exited. Returns the status of the first that failed, or 0.
  int wait(Worker& worker, const std::function<void(unsigned rank)>& on_ended);

 private:
  struct Child {
    std::string name;
    std::vector<unsigned> ranks;
    /// A remote shell's standard input, and what is still to be written to it.
    int input = -1;
    std::string unsent{};
  };

  pid_t spawn(Words command, const Words& environment, int input, bool is_shell);
  void forward_signal(int signal, bool is_from_terminal);
  void reap(const std::function<void(unsigned rank)>& on_ended);

  bool is_agent_;
  bool was_asked_to_end_ = false;
  sigset_t original_mask_{};
  int signals_ = -1;
  int endings_ = -1;
  int first_failure_ = 0;
  std::map<pid_t, Child> children_;
};

}  // namespace keel::run
