// Tagged and untagged messages. Their `flags` have `FI_TAGGED` or `FI_MSG` besides the client's.
#pragma once

#include "keel/worker.hpp"
#include "ofi/completion_queue.hpp"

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

ssize_t post_send(Endpoint& endpoint, const Sending& send);
/// Also peeks, claims and discards.
ssize_t post_receive(Endpoint& endpoint, const Receiving& receive);

/// The completion of a receive or a peek that has found `message`.
[[nodiscard]] Entry entry_for(Endpoint& endpoint, void* context, std::uint64_t kind,
                              const Envelope& message);
/// Reports how a receive into `capacity_bytes` has ended. `source` is the sender that it named.
void report_receive(Endpoint& endpoint, Entry entry, std::uint64_t flags,
                    std::size_t capacity_bytes, const Completion& completion, Target source);

}  // namespace keel::ofi
