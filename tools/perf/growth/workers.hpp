// Makes and connects the workers of a test. Every failure is thrown.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <string_view>

#include "keel/keel.hpp"
#include "perf/growth/table.hpp"
#include "perf/process_group.hpp"

namespace keel::perf {

/// A context with the default settings and `more`, on loopback and on the configured transport.
[[nodiscard]] Context make_context(const GrowthConfig& config, Settings more = {});
[[nodiscard]] Worker make_worker(const GrowthConfig& config);

[[noreturn]] void fail(std::string_view what, Status status);
inline void require_ok(Status status, std::string_view what) {
  if (status != Status::ok) fail(what, status);
}
/// Throws if a payload is not the one that was sent.
void require_equal(std::uint64_t received, std::uint64_t sent);
/// Throws unless the connection is open, and on the configured transport.
void require_transport(const GrowthConfig& config, Worker& worker, Target target);

/// Whether `request` has succeeded. If so, it is released and must not be tested again.
inline bool has_succeeded(Worker& worker, Request request, std::string_view what) {
  const Status status = request.pending() ? worker.test(request).status : request.status();
  if (status != Status::pending) require_ok(status, what);
  return status == Status::ok;
}
/// Waits in `Worker::wait`.
inline void wait_for(Worker& worker, Request request, std::string_view what) {
  require_ok(request.pending() ? worker.wait(request).status : request.status(), what);
}

/// A table in shared memory, through which the members of a process group exchange addresses.
class AddressExchange {
 public:
  explicit AddressExchange(std::size_t size) : slots_(size) {}

  void publish(std::size_t index, Worker& worker) const;
  /// Waits until that address has been published.
  [[nodiscard]] ConstBytes lookup(std::size_t index) const;

 private:
  struct Slot {
    std::atomic<std::size_t> size_bytes;
    std::array<std::byte, 248> bytes;
  };
  Shared<Slot> slots_;
};

/// Two connected workers, for one thread to drive.
struct WorkerPair {
  WorkerPair(const GrowthConfig& config, const Context& context);

  void progress() {
    sender.progress();
    receiver.progress();
  }
  /// Drives both until a request of `worker`, which is one of them, has succeeded.
  void await(Worker& worker, Request request, std::string_view what);

  Worker sender;
  Worker receiver;
  Endpoint to_receiver = Endpoint::none;
  Endpoint to_sender = Endpoint::none;
};

}  // namespace keel::perf
