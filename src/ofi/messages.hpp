// Tagged and untagged messages. Their `flags` have `FI_TAGGED` or `FI_MSG` besides the client's.
#pragma once

#include "keel/worker.hpp"
#include "ofi/operation.hpp"

namespace keel::ofi {

struct Sending {
  ConstBuffers data;
  fi_addr_t destination;
  std::uint64_t tag;
  std::uint64_t immediate;
  void* context;
  std::uint64_t flags;
};

struct Receiving {
  MutableBuffers buffer;
  fi_addr_t source;
  std::uint64_t tag;
  std::uint64_t ignore;
  void* context;
  std::uint64_t flags;
};

/// Reports the ends of receives. Asking the worker is quicker than being called by it, so the
/// newest receive, which is the one that a blocking client waits for, has no handler.
class Receiver {
 public:
  explicit Receiver(Endpoint& endpoint) : endpoint_(endpoint) {}

  void watch(Operation& receive) {
    hand_over();
    newest_ = &receive;
  }
  /// After the worker's progress. Returns how many receives it has reported.
  std::size_t check();
  /// Gives the newest receive a handler too, so that the worker counts its end as work to do.
  void hand_over();

 private:
  void finish(Operation& receive, const Completion& completion);

  Endpoint& endpoint_;
  Operation* newest_ = nullptr;
};

ssize_t post_send(Endpoint& endpoint, const Sending& send);
/// Also peeks, claims and discards.
ssize_t post_receive(Endpoint& endpoint, const Receiving& receive);

/// Posts a receive for which `OperationPool::prepare` has been called.
ssize_t post_to_worker(Endpoint& endpoint, const Receiving& receive, std::size_t capacity_bytes,
                       const Match& match);

/// The completion of a receive or a peek that has found `message`.
[[nodiscard]] Entry entry_for(Endpoint& endpoint, void* context, std::uint64_t kind,
                              const Envelope& message);
/// Reports how a receive into `capacity_bytes` has ended. `source` is the sender that it named.
void report_receive(Endpoint& endpoint, Entry entry, std::uint64_t flags,
                    std::size_t capacity_bytes, const Completion& completion, Target source);

}  // namespace keel::ofi
