// A request, from its posting until its outcome has been reported.
#pragma once

#include <cstdint>

#include "base/block_pool.hpp"
#include "base/list.hpp"
#include "base/timers.hpp"
#include "keel/operations.hpp"
#include "mem/cursor.hpp"
#include "proto/eager/eager.hpp"
#include "proto/rndv/receive.hpp"
#include "proto/rndv/send.hpp"
#include "proto/wire/packets.hpp"
#include "rma/machines.hpp"
#include "tag/posted_queue.hpp"

namespace keel::detail {

class WorkerImpl;
struct EndpointImpl;

enum class RequestId : std::uint64_t {};

struct Queued;  // names the list in which something waits its turn
struct Owned;   // names the list in which its endpoint keeps it

struct RequestImpl : ListHook<Queued>, ListHook<Owned>, PostedEntry {
  enum class Kind : std::uint8_t {
    eager_send,
    rendezvous_send,
    receive,
    rma,
    flush,
    serving,  // a peer's get; it is no request, and lives in its endpoint
    connect,
    close,
    finishing,  // has its outcome, which shows once earlier handlers have run
    finished,
  };

  RequestImpl(RequestId own_id, WorkerImpl& owner, Kind initial) noexcept
      : id(own_id), worker(owner), kind(initial) {}

  /// Makes one that has finished like a new one.
  void reuse(Kind initial) noexcept {
    kind = initial;
    eager_state = EagerSend::State::queued;
    send_state = RendezvousSend::State::queued;
    receive_state = Receive::State::posted;
    rma_state = RmaRequest::State::queued;
    withdrawal = Status::pending;
    result.message = {};
  }

  [[nodiscard]] std::uint64_t number() const noexcept { return static_cast<std::uint64_t>(id); }
  [[nodiscard]] Request handle() const noexcept { return Request(number()); }

  RequestId id;
  WorkerImpl& worker;
  Kind kind;
  // Only the state that goes with `kind` means anything.
  EagerSend::State eager_state = EagerSend::State::queued;
  RendezvousSend::State send_state = RendezvousSend::State::queued;
  Receive::State receive_state = Receive::State::posted;
  RmaRequest::State rma_state = RmaRequest::State::queued;
  /// Why it was first asked to stop: `cancelled` or `timed_out`.
  Status withdrawal = Status::pending;

  /// Null for a receive from any source until it matches, and once finished.
  EndpointImpl* endpoint = nullptr;
  TimePoint posted_at;  // no later than that
  Cursor data;
  Completion result;
  CompletionHandler handler;
  Timer deadline;

  Block header;  // of a queued active message; an RMA operation's order; a flush's requests
  // The rest is written by the step that first needs it, to keep posting cheap.
  MessageHead head;         // of a send
  std::uint64_t remote_id;  // the other side's request
  std::uint64_t remote_address;
  std::size_t moving_bytes;
  std::size_t skip_bytes;  // of a stream that repeats what has been read
  TimePoint moving_since;
  std::size_t flush_requests_left;  // of a flush
};

}  // namespace keel::detail
