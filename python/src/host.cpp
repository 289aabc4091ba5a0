// The life of a host, its waits, and the way of a job from its posting to the release of its
// memory.
#include "host.hpp"

#include <fmt/core.h>

#include "util/scope.hpp"

namespace keel::python {

using namespace std::chrono_literals;

void check(Status status, const char* what) {
  if (status != Status::ok)
    throw Exception({status, fmt::format("{} has failed: {}", what, to_string(status))});
}

Host::~Host() {
  is_closed_ = true;
  own_ = Worker();
  forget_worker();
}

Worker& Host::worker() {
  if (is_inherited())
    throw Exception(
        {Status::invalid_argument, "the worker is the parent's; make one after the fork"});
  if (is_closed_) {
    check_exit();
    throw Exception({Status::aborted, "the worker has been closed"});
  }
  if (turn_) turn_->check();
  return worker_;
}

Worker* Host::try_worker() noexcept {
  return is_open() && (!turn_ || turn_->is_mine()) ? &worker_ : nullptr;
}

void Host::call_slowly(const std::function<void(Worker&)>& call) {
  if (!turn_) check_exit();
  Worker& usable = worker();
  ++slow_calls_;
  const ScopeExit done([this] { --slow_calls_; });
  const std::function<void()> bound = [&] { call(usable); };
  turn_ ? turn_->run(bound) : without_gil(bound);
}

void Host::close() {
  if (!is_open()) return;
  worker().wake();
  is_closed_ = true;
  // A simulated task that waits cannot leave its call now, so the world keeps the worker.
  if (turn_ && slow_calls_ != 0) return abandon();
  while (slow_calls_ != 0) {
    worker_.wake();
    without_gil([] { std::this_thread::sleep_for(100us); });
  }
  worker_ = Worker();
  forget_worker();
}

void Host::abandon() {
  is_closed_ = true;
  const std::lock_guard lock(mutex);
  while (!awaiting_.empty()) finish_locked(awaiting_.front(), {Status::aborted});
  for (auto next = pending_.begin(); next != pending_.end();) {
    Job& job = *next++;
    if (job.reader != Job::Reader::event_loop) continue;
    job.unlink();
    finished_.push_back(job);
  }
}

void Host::forget_worker() noexcept {
  is_closed_ = true;
  has_worker_ = false;
  {
    const std::lock_guard lock(mutex);
    for (JobList* jobs : {&pending_, &awaiting_}) {
      while (!jobs->empty()) finish_locked(jobs->front(), {Status::aborted});
    }
  }
  free_garbage();
  const auto unused = std::exchange(registered, {});
}

std::unique_ptr<Job> Host::make_job(const char* kind, Endpoint endpoint) {
  if (!spare_) return std::make_unique<Job>(kind, endpoint);
  spare_->kind = kind;
  spare_->endpoint = endpoint;
  return std::move(spare_);
}

void Host::recycle(std::unique_ptr<Job> job) noexcept {
  job->pins.clear();
  if (job->pins.capacity() == 1) spare_ = std::move(job);
}

// Releasing the GIL and getting it back would take as long as a message from this host does.
Completion Host::poll(Request request) {
  constexpr Duration longest = 5us;
  constexpr unsigned waits_between_trials = 16;
  constexpr int turns_per_clock_reading = 8;
  Completion outcome = worker_.test(request);
  if (outcome.status != Status::pending || turn_) return outcome;
  if (fruitless_polls_++ > 1 && fruitless_polls_ % waits_between_trials != 0) return outcome;
  for (const TimePoint until = worker_.now() + longest; worker_.now() < until;) {
    for (int turn = 0; turn < turns_per_clock_reading; ++turn) {
      if (worker_.progress() == 0) continue;
      outcome = worker_.test(request);
      if (outcome.status == Status::pending) continue;
      fruitless_polls_ = 0;
      return outcome;
    }
  }
  return outcome;
}

void Host::start(Job& job, const Completion& tested) {
  {
    const std::lock_guard lock(mutex);
    pending_.push_back(job);
  }
  follow(job, tested);
  if (has_garbage_.load(std::memory_order_relaxed)) free_garbage();
}

// The job is in `pending_`, and its request has no handler.
void Host::follow(Job& job, const Completion& tested) {
  const auto finish = [this, &job](const Completion& outcome) {
    const std::lock_guard lock(mutex);
    finish_locked(job, outcome);
  };
  const Completion outcome = tested.status != Status::pending ? tested : worker_.test(job.request);
  if (outcome.status != Status::pending) return finish(outcome);
  // This needs no memory for a request that is pending, and so cannot fail.
  (void)worker_.on_complete(job.request, finish);
}

void Host::finish_locked(Job& job, const Completion& outcome) noexcept {
  job.outcome = outcome;
  job.unlink();
  if (job.reader == Job::Reader::event_loop) finished_.push_back(job);
  if (job.reader == Job::Reader::nobody) {
    garbage_.push_back(job);
    has_garbage_.store(true, std::memory_order_relaxed);
  }
  job.is_done.store(true, std::memory_order_release);
}

void Host::await_locked(Job& job, const void* queue) noexcept {
  job.awaited_queue = queue;
  awaiting_.push_back(job);
}

void Host::announce_locked(const void* queue) noexcept {
  for (auto next = awaiting_.begin(); next != awaiting_.end();) {
    Job& job = *next++;
    if (job.awaited_queue == queue) finish_locked(job, {Status::ok});
  }
}

// Python runs its signal handlers only when it is asked to, and a signal may reach any thread. So
// the wait is cut into slices.
bool Host::wait(Job& job, Duration timeout) {
  constexpr Duration slice = 50ms;
  while (!job.has_ended()) {
    if (is_closed_ && !turn_ && !is_inherited()) {
      check_exit();
      without_gil([] { std::this_thread::sleep_for(100us); });  // the closing thread ends the job
      continue;
    }
    const Duration time = turn_ ? timeout : std::min(timeout, slice);
    Status status = Status::ok;
    call_slowly([&](Worker& usable) {
      status = usable.wait_until([&] { return job.has_ended() || is_closed_; }, time);
    });
    if (!turn_) check_exit();
    if (job.has_ended()) break;
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
    if (status == Status::invalid_argument)
      throw Exception({status, "a worker cannot wait inside a rule or another of its own calls"});
    if (status != Status::timed_out) continue;
    if (time == forever) throw Exception({status, "nothing more can happen in this world"});
    if (timeout != forever && (timeout -= time) <= Duration::zero()) return false;
  }
  return true;
}

std::optional<Duration> Host::spin(Job& job, Duration time) {
  Worker& usable = worker();
  const TimePoint start = usable.now();
  Duration took{};
  for (; !job.has_ended() && took < time; took = usable.now() - start) usable.progress();
  return job.has_ended() ? std::optional(took) : std::nullopt;
}

// Takes an outcome that a cancel has brought, for which a handler would need a `progress`.
void Host::collect(Job& job) {
  if (worker_.remove_handler(job.request) == Status::ok) follow(job);
  worker_.wake();
}

void Host::cancel(Job& job, Job::Stop reason) {
  if (job.has_ended() || !is_open()) return;
  Worker& usable = worker();
  if (job.stop == Job::Stop::none || job.stop == Job::Stop::repost) job.stop = reason;
  if (job.awaited_queue == nullptr) {
    usable.cancel(job.request);
    return collect(job);
  }
  const std::lock_guard lock(mutex);
  if (!job.has_ended()) finish_locked(job, {Status::cancelled});
}

void Host::expire(Job& job) {
  if (job.has_ended() || !is_open()) return;
  worker().expire(job.request);
  collect(job);
}

void Host::recall_receives() {
  std::vector<Job*> receives;
  {
    const std::lock_guard lock(mutex);
    for (Job& job : pending_) {
      if (job.can_be_reposted) receives.push_back(&job);
    }
  }
  for (Job* job : receives) cancel(*job, Job::Stop::repost);
}

void Host::drop(std::unique_ptr<Job> job) noexcept {
  // In a fork's child, the lists belong to a host that is never used or freed.
  if (is_inherited()) return void(job.release());
  // Nobody would ever see the message that it took.
  if (job->can_be_reposted && try_worker() != nullptr) cancel(*job, Job::Stop::cancel);
  const std::lock_guard lock(mutex);
  job->unlink();
  if (job->has_ended() || job->awaited_queue != nullptr || !has_worker_) return;
  job->reader = Job::Reader::nobody;
  pending_.push_back(*job.release());
}

void Host::unpin(Job& job) noexcept {
  const auto pins = std::move(job.pins);
  const auto kept = std::move(job.kept);
}

void Host::free_garbage() noexcept {
  JobList jobs;
  {
    const std::lock_guard lock(mutex);
    jobs.swap(garbage_);
    has_garbage_.store(false, std::memory_order_relaxed);
  }
  jobs.clear_and_dispose(std::default_delete<Job>());
}

bool Host::watch(Job& job) {
  if (!job.has_ended()) (void)worker();
  const std::lock_guard lock(mutex);
  if (!job.has_ended()) job.reader = Job::Reader::event_loop;
  return !job.has_ended();
}

// While payloads move, it goes on for a moment without the GIL: the event loop's way back here
// takes longer than the next piece does.
bool Host::drive() {
  constexpr Duration longest = 1ms;
  constexpr Duration longest_pause = 20us;
  if (worker().progress() != 0 && !has_finished()) {
    call_slowly([&](Worker& usable) {
      const TimePoint start = usable.now();
      for (TimePoint now = start, last_event = start;
           now - start < longest && now - last_event < longest_pause && !has_finished();
           now = usable.now()) {
        if (usable.progress() != 0) last_event = usable.now();
      }
    });
  }
  if (has_garbage_.load(std::memory_order_relaxed)) free_garbage();
  return !is_open() || worker().arm();
}

std::vector<std::uintptr_t> Host::take_finished() {
  std::vector<std::uintptr_t> jobs;
  if (is_inherited()) return jobs;
  const std::lock_guard lock(mutex);
  for (const Job& job : finished_) jobs.push_back(reinterpret_cast<std::uintptr_t>(&job));
  finished_.clear();
  return jobs;
}

bool Host::has_finished() {
  const std::lock_guard lock(mutex);
  return !finished_.empty();
}

std::shared_ptr<const void> Host::hold(Endpoint endpoint) {
  constexpr std::size_t fewest_swept = 16;
  if (held_.size() >= std::max(2 * held_after_sweep_, fewest_swept)) close_unused_endpoints();
  return held_.try_emplace(endpoint, std::make_shared<Endpoint>(endpoint)).first->second;
}

std::shared_ptr<const void> Host::holder_of(Endpoint endpoint) const {
  const auto found = held_.find(endpoint);
  return found == held_.end() ? nullptr : found->second;
}

// A graceful close keeps the messages that have arrived.
void Host::close_unused_endpoints() {
  Worker& usable = worker();
  std::erase_if(held_, [&](const auto& entry) {
    const Result<EndpointInfo> info = usable.info(entry.first);
    if (!info) return info.status() != Status::limit_reached;
    if (entry.second.use_count() > 1 ||
        (info->state != EndpointState::closed && info->state != EndpointState::failed)) {
      return false;
    }
    usable.on_complete(usable.close(entry.first), [](const Completion& /*outcome*/) {});
    return true;
  });
  held_after_sweep_ = held_.size();
}

}  // namespace keel::python
