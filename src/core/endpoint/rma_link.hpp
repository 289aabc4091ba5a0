// What an endpoint holds for remote memory access. It is made on first use.
#pragma once

#include <cstddef>
#include <cstdint>

#include "base/fifo.hpp"
#include "core/progress/request.hpp"
#include "mem/regions.hpp"
#include "mem/store_guard.hpp"
#include "mem/window.hpp"
#include "proto/wire/rma_packets.hpp"
#include "rma/machines.hpp"
#include "transports/lane.hpp"

namespace keel::detail {

/// All that an operation asks for, but its buffer.
struct WorkRequest {
  RmaCommand command;
  RmaCommand signal;  // if the command has one
  KeyFields key;
  KeyFields signal_key;
  bool wakes = false;
  bool is_on_device = false;
  std::uint64_t fences = 0;    // how many were posted before it
  std::uint64_t flush_id = 0;  // the caller's request that waits for this flush, if any
};

/// The first error that a flush has yet to report.
struct FirstError {
  void note(const FirstError& later) noexcept {
    if (status == Status::ok) *this = later;
  }

  Status status = Status::ok;
  Status cause = status;
};

/// What this side's RDMA device is doing to the peer's memory.
struct DeviceAccess {
  [[nodiscard]] bool is_settled() const noexcept { return transfer_count == 0 && !has_unconfirmed; }

  Lane* lane = nullptr;
  List<RequestImpl, Queued> transfers;
  List<RequestImpl, Queued> signals;  // puts whose data has landed
  std::size_t transfer_count = 0;     // of both lists, and the confirmations
  /// Those of both lists that a later transfer could overtake: all but puts with no signal.
  std::size_t unordered_count = 0;
  /// Writes have started since the last confirmation.
  bool has_unconfirmed = false;
};

/// This side's operations on the peer's memory.
struct RmaInitiator : ListHook<RmaInitiator> {  // listed while the worker's flush concerns it
  explicit RmaInitiator(EndpointImpl& owner) noexcept : endpoint(owner) {}

  /// Whether all that has left the queue has taken effect.
  [[nodiscard]] bool is_settled() const noexcept {
    return packets_are_settled() && device.is_settled();
  }
  [[nodiscard]] bool packets_are_settled() const noexcept {
    return awaiting.empty() && !has_unconfirmed && streaming == nullptr;
  }

  EndpointImpl& endpoint;
  List<RequestImpl, Queued> queue;
  RequestImpl* streaming = nullptr;    // the queue waits behind it
  List<RequestImpl, Queued> awaiting;  // in the order in which their answers come
  std::size_t awaiting_count = 0;
  std::size_t gets_awaiting = 0;
  /// Puts or atomics have gone out since the last command that wants an answer.
  bool has_unconfirmed = false;
  FirstError first_error;

  // The target takes packets in order, so a fence holds back only packets behind a get, whose bytes
  // are read late, and whatever takes another path than what came before.
  std::uint64_t fences_posted = 0;
  std::uint64_t fences_passed = 0;
  bool gets_come_first = false;
  bool other_paths_come_first = false;

  int peer_process = 0;  // zero if there is no direct access
  Window window;
  const StoreGate* gate = nullptr;  // the lane's, from the first mapped store on
  StoreContext stores;
  bool has_warned_of_rseq = false;
  Timer huge_page_check;
  DeviceAccess device;
};

/// The peer's operations on this side's memory.
struct RmaTarget : RegionReader {
  struct Answer {
    RmaReply packet;
    RmaCommand get;  // its length is zero unless there are bytes to send
  };

  explicit RmaTarget(EndpointImpl& owner) noexcept;

  Fifo<Answer> answers;
  RmaStatus first_refusal = RmaStatus::done;  // since the last answer

  RmaServing::State serving_state = RmaServing::State::idle;
  RequestImpl serving;  // the stream of the first answer

  RmaLanding::State landing_state = RmaLanding::State::idle;
  RmaCommand landing;  // its offset and length follow the stream
  RmaCommand landing_signal;
};

}  // namespace keel::detail
