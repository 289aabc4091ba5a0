// What a fence leaves in the queues of messages and of stream sends: a request that stays at the
// front until a flush request has ended.
#pragma once

#include "proto/protocol.hpp"
#include "proto/runtime.hpp"

namespace keel::detail {

class MessageGates final : public BarrierOwner {
 public:
  /// `initiator` owns the flush requests.
  MessageGates(Runtime& runtime, const RequestOwner& initiator) noexcept
      : runtime_(runtime), initiator_(initiator) {}

  /// False if there is no memory.
  [[nodiscard]] bool try_add(RequestQueue& queue, const RequestImpl& flush) noexcept {
    RequestImpl* gate = runtime_.requests.create(this);
    if (gate == nullptr) return false;
    gate->emplace<Gate>(flush.number());
    queue.push_back(*gate);
    return true;
  }

  bool try_pass(RequestImpl& gate) override {
    if (runtime_.requests.find(gate.state<Gate>().flush, initiator_) != nullptr) return false;
    remove(gate);
    return true;
  }
  void interrupt(RequestImpl& gate, Interruption /*interruption*/) override { remove(gate); }
  bool describe(RequestImpl& /*gate*/, PendingRequest& /*entry*/) override { return false; }

 private:
  struct Gate {
    std::uint64_t flush;
  };

  void remove(RequestImpl& gate) noexcept {
    runtime_.requests.complete(gate, {Status::ok});
    (void)runtime_.requests.test(gate.handle());
  }

  Runtime& runtime_;
  const RequestOwner& initiator_;
};

}  // namespace keel::detail
