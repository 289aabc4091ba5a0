// The launcher that started the job, through which the ranks exchange their addresses.
#pragma once

#include <chrono>
#include <memory>
#include <string>
#include <vector>

#include "keel/worker.hpp"
#include "util/non_movable.hpp"

namespace keel::gaspi {

/// How long `gaspi_proc_term` waits for a rank or launcher that does not respond.
inline constexpr std::chrono::seconds term_timeout{5};

/// Its functions throw an exception that says what to change. They block with no timeout, so they
/// run through `start_task`.
class Launcher : NonMovable {
 public:
  struct Place {
    unsigned rank = 0;
    unsigned rank_count = 1;
  };
  using Addresses = std::vector<Address>;

  /// Finalizes the connection to the launcher, where the launcher expects that.
  virtual ~Launcher() = default;

  [[nodiscard]] Place place() const { return place_; }
  /// Publishes the worker's address and gathers every rank's, which is empty if the rank has ended.
  virtual Addresses exchange(Worker& worker) = 0;
  /// Every rank has this one's address.
  virtual void on_joined() {}
  /// The process will end right after the destructor, and run no exit handlers.
  virtual void on_killed() {}

 protected:
  Place place_;
};

/// With no launcher, the process is a job of one rank.
std::unique_ptr<Launcher> find_launcher();

std::unique_ptr<Launcher> make_run_launcher();
std::unique_ptr<Launcher> make_pmix_launcher();
std::unique_ptr<Launcher> make_pmi_launcher();
std::unique_ptr<Launcher> make_slurm_launcher();

/// Empty if it is not set.
std::string variable(const char* name);
unsigned number_variable(const char* name);

}  // namespace keel::gaspi
