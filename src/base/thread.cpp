// Starts a thread with every signal blocked.
#include "base/thread.hpp"

#include <pthread.h>

#include <csignal>
#include <system_error>
#include <utility>

#include "base/error.hpp"
#include "base/scope.hpp"

namespace keel::detail {

Result<std::thread> start_thread(const char* name, std::function<void()> body) {
  sigset_t all;
  sigset_t previous;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &previous);
  const ScopeExit restore([&] { pthread_sigmask(SIG_SETMASK, &previous, nullptr); });
  try {
    return std::thread([name, body = std::move(body)] {
      pthread_setname_np(pthread_self(), name);
      body();
    });
  } catch (const std::system_error& error) {
    return make_error(Status::limit_reached,
                      "cannot start the thread {}: {} (raise RLIMIT_NPROC with ulimit -u)", name,
                      error.what());
  }
}

}  // namespace keel::detail
