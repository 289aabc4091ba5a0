// A manager counts primes with four worker processes, kills two of them on the way, and still gets
// the right answer. All its recovery is one branch: a receive that fails puts its task back.
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdint>
#include <deque>
#include <iostream>
#include <keel/keel.hpp>
#include <string>
#include <vector>

namespace {

constexpr keel::Tag task_tag = 1;
constexpr keel::Tag result_tag = 2;
constexpr std::uint64_t task_count = 100;
constexpr std::uint64_t numbers_per_task = 10'000;
constexpr std::uint64_t primes_below_a_million = 78'498;

std::uint64_t count_primes(std::uint64_t task) {
  std::uint64_t count = 0;
  for (auto number = task * numbers_per_task; number < (task + 1) * numbers_per_task; ++number) {
    std::uint64_t divisor = 2;
    while (divisor * divisor <= number && number % divisor != 0) ++divisor;
    if (number >= 2 && divisor * divisor > number) ++count;
  }
  return count;
}

// Tasks and results are single numbers, which travel as a message's immediate data.
void work(const keel::Context& context, const std::string& where) {
  keel::Worker worker = context.create_worker().value();
  const keel::Endpoint manager = worker.connect(where).value();
  while (true) {
    const auto task = worker.wait(worker.receive({.tag = task_tag, .source = manager}, {}));
    if (task.status != keel::Status::ok) return;  // the manager has finished, or has died
    const std::uint64_t result = count_primes(task.message.immediate.value());
    (void)worker.wait(worker.send(manager, result_tag, {}, {.immediate = result}));
  }
}

struct Manager {
  keel::Worker worker;
  std::deque<std::uint64_t> tasks{};
  std::deque<keel::Endpoint> idle{};
  std::uint64_t results = 0;
  std::uint64_t total = 0;

  void hand_out(keel::Endpoint to, std::uint64_t task) {
    // If this send fails, so does the receive.
    worker.on_complete(worker.send(to, task_tag, {}, {.immediate = task}), [](const auto&) {});
    const keel::Request reply = worker.receive({.tag = result_tag, .source = to}, {});
    worker.on_complete(reply, [this, to, task](const keel::Completion& result) {
      if (result.status == keel::Status::ok) {
        ++results;
        total += result.message.immediate.value();
        idle.push_back(to);
      } else {
        std::cout << "Task " << task << " goes back: " << worker.info(to)->error.message << '\n';
        tasks.push_back(task);
        worker.on_complete(worker.close(to), [](const auto&) {});
      }
    });
  }

  // False if a minute passes with nothing heard, as when every worker has gone.
  bool run_until(std::uint64_t wanted_results) {
    while (results < wanted_results) {
      for (; !tasks.empty() && !idle.empty(); tasks.pop_front(), idle.pop_front()) {
        hand_out(idle.front(), tasks.front());
      }
      if (worker.wait(std::chrono::minutes(1)) != keel::Status::ok) return false;
    }
    return true;
  }
};

}  // namespace

int main() {
  const keel::Context context = keel::Context::create().value();
  Manager manager{context.create_worker().value()};
  for (std::uint64_t task = 0; task < task_count; ++task) manager.tasks.push_back(task);
  const auto enlist = [&](const keel::Applicant& applicant) {
    manager.idle.push_back(applicant.endpoint);
    return true;
  };
  const keel::Listener listener = manager.worker.listen("127.0.0.1:0", enlist).value();
  const std::string where = "127.0.0.1:" + std::to_string(manager.worker.port(listener).value());

  std::vector<pid_t> children(4);
  for (pid_t& child : children) {
    child = fork();
    if (child < 0) return 1;
    if (child > 0) continue;
    work(context, where);
    _exit(0);
  }
  while (manager.idle.size() < children.size()) {
    if (manager.worker.wait(std::chrono::minutes(1)) != keel::Status::ok) return 1;
  }

  for (const std::size_t victim : {0, 1}) {
    if (!manager.run_until(manager.results + task_count / 4)) return 1;
    kill(children[victim], SIGKILL);
  }
  if (!manager.run_until(task_count)) return 1;
  std::cout << "There are " << manager.total << " primes below a million.\n";

  for (const keel::Endpoint each : manager.idle) {
    (void)manager.worker.wait(manager.worker.close(each));
  }
  for (const pid_t child : children) waitpid(child, nullptr, 0);
  return manager.total == primes_below_a_million ? 0 : 1;
}
