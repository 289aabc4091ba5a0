// What an operation from Python keeps until Keel has let go of it.
#pragma once

#include <atomic>
#include <boost/intrusive/list.hpp>
#include <memory>
#include <vector>

#include "buffer_ref.hpp"
#include "keel/operations.hpp"
#include "storage.hpp"

namespace keel::python {

using OperationHook =
    boost::intrusive::list_base_hook<boost::intrusive::link_mode<boost::intrusive::auto_unlink>>;

/// It is destroyed only with the GIL.
struct OperationState : OperationHook {
  /// Who hears of its end.
  enum class Observer : std::uint8_t {
    waiter,      // it looks at `is_done`
    event_loop,  // by `NativeWorker::take_finished`
    nobody,      // its Python object has gone, so the native worker owns it
  };
  /// Why it was asked to stop.
  enum class Stop : std::uint8_t { none, cancel, timeout, repost };

  explicit OperationState(const char* own_kind, Endpoint peer = Endpoint::none) noexcept
      : kind(own_kind), endpoint(peer) {}

  // The GIL guards these.
  const char* kind;
  Endpoint endpoint;
  Request request;
  std::vector<BufferRef> buffers;
  std::shared_ptr<const void> kept;  // what else holds its memory
  Stop stop = Stop::none;
  bool can_be_reposted = false;
  bool is_detached = false;  // it goes on if Python drops it

  // The native worker's mutex guards these until `is_done`.
  Observer observer = Observer::waiter;
  const void* awaited_queue = nullptr;  // it has no request, and ends when that has an entry
  Completion outcome;
  Storage storage;
  /// Release pairs with the acquire in `has_ended`.
  std::atomic<bool> is_done = false;

  [[nodiscard]] bool has_ended() const noexcept { return is_done.load(std::memory_order_acquire); }
};

using OperationList =
    boost::intrusive::list<OperationState, boost::intrusive::constant_time_size<false>>;

}  // namespace keel::python
