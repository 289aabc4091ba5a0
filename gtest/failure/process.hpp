// Child processes that a test stops and kills, and what the kernel says about a process.
#pragma once

#include <sys/resource.h>
#include <sys/types.h>

#include <array>
#include <functional>
#include <string>
#include <vector>

#include "support/scenario.hpp"

namespace keel::test {

#ifdef KEEL_SANITIZED
inline constexpr bool is_sanitized = true;
#else
inline constexpr bool is_sanitized = false;
#endif

/// Throws unless the system call has succeeded.
void must(bool succeeded, const std::string& call);

/// A forked child, which does not outlive this object. Its failures fail the test. ThreadSanitizer
/// lets it start threads only if the parent had none, so fork before the parent's worker sends.
class Child {
 public:
  explicit Child(const std::function<void()>& body);
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child();

  /// Waits for it to return from its body.
  void join();
  /// Waits for it to die of SIGKILL.
  void await_kill();
  void kill();

 private:
  int reap();

  pid_t pid_;
};

/// Carries out-of-band messages between the processes that are forked after it is made.
class Mailbox {
 public:
  Mailbox();
  Mailbox(const Mailbox&) = delete;
  Mailbox& operator=(const Mailbox&) = delete;
  ~Mailbox();

  void post(ConstBytes message = {}) const;
  /// Drives `worker` meanwhile, unless it is null.
  Bytes take(Worker* worker = nullptr) const;

 private:
  std::array<int, 2> ends_{};
};

/// Has the kernel signal this process after `delay`, at whatever instruction it has reached, and
/// again every `period`.
void signal_self(int signal, Duration delay, Duration period = {});
/// Waits until a signal has stopped the process. Drives `worker` meanwhile, unless it is null.
void await_stop(pid_t process, Worker* worker = nullptr);

/// Lowers a soft limit for as long as it lives.
class LoweredLimit {
 public:
  LoweredLimit(int resource, rlim_t value);
  LoweredLimit(const LoweredLimit&) = delete;
  LoweredLimit& operator=(const LoweredLimit&) = delete;
  ~LoweredLimit();

 private:
  int resource_;
  rlimit before_{};
};

[[nodiscard]] std::vector<std::string> lines_of(const std::string& path);
[[nodiscard]] std::size_t count_entries(const std::string& directory);

/// Shared memory and TCP, with a process for each role.
[[nodiscard]] std::vector<TestSetup> process_setups();
/// Those and verbs, which needs a real RDMA device between processes.
[[nodiscard]] std::vector<TestSetup> every_process_setup();

/// A role that changes its process, for example by entering a namespace, before it gets a worker.
struct RoleSpec {
  /// Makes the change, and then calls its argument.
  std::function<void(const std::function<void()>&)> enter;
  Settings settings;
  Script script;
};
void run_roles(const std::vector<RoleSpec>& roles);
inline void unchanged_process(const std::function<void()>& body) { body(); }

/// Both roles call this. Rank 1 connects to rank 0, and each sets its `peer`.
void connect_pair(Role& me);
/// Rank 0 opens a listener, and every role gets its address as "127.0.0.1:PORT".
[[nodiscard]] std::string share_listener(Role& me, AcceptHandler handler = {});
/// Prints a time that a test has measured.
void report(const std::string& what, Duration time);

}  // namespace keel::test
