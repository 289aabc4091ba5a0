// The thread that progresses a domain while its client does not.
#pragma once

#include <atomic>
#include <cstddef>
#include <mutex>
#include <thread>

#include "util/non_movable.hpp"

namespace keel::ofi {

class Domain;

/// It runs while there is a demand: `FI_PROGRESS_AUTO`, or an inject or reply that is still queued.
/// It does not take the domain's lock for as long as the client polls.
class ProgressThread : NonMovable {
 public:
  explicit ProgressThread(Domain& domain) : domain_(domain) {}
  /// The domain's lock must be free.
  ~ProgressThread();

  // These need the domain's lock.

  /// Starts the thread unless it runs. False if that has failed.
  bool start() noexcept;
  bool add_demand() noexcept {
    ++demands_;
    return start();
  }
  [[nodiscard]] bool has_demand() const noexcept { return demands_ > 0; }
  void remove_demand() noexcept { --demands_; }

 private:
  [[nodiscard]] bool is_needed() const noexcept { return demands_ > 0 && !is_stopping_; }
  void run();
  bool ends();
  void take_over();

  Domain& domain_;
  std::atomic<std::size_t> demands_ = 0;
  std::atomic<bool> is_stopping_ = false;
  std::mutex mutex_;  // makes starting and ending exclude each other
  bool is_running_ = false;
  std::thread thread_;
};

}  // namespace keel::ofi
