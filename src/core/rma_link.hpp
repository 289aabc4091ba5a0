// What an endpoint holds for remote memory access. It is made on first use.
#pragma once

#include <cstddef>
#include <cstdint>

#include "base/fifo.hpp"
#include "core/operation.hpp"
#include "rma/machines.hpp"
#include "rma/regions.hpp"
#include "rma/window.hpp"

namespace keel::detail {

/// All that an operation asks for, but its buffer.
struct RmaOrder {
  RmaCommand command;
  RmaCommand signal;  // if the command has one
  KeyFields key;
  KeyFields signal_key;
  bool wakes = false;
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

/// This side's operations on the peer's memory.
struct RmaInitiator : ListHook<RmaInitiator> {  // listed while the worker's flush concerns it
  explicit RmaInitiator(Connection& owner) noexcept : connection(owner) {}

  /// Whether all that has left the queue has taken effect.
  [[nodiscard]] bool is_settled() const noexcept {
    return awaiting.empty() && !has_unconfirmed && streaming == nullptr;
  }

  Connection& connection;
  List<Operation, Queued> queue;
  Operation* streaming = nullptr;    // the queue waits behind it
  List<Operation, Queued> awaiting;  // in the order in which their answers come
  std::size_t awaiting_count = 0;
  std::size_t gets_awaiting = 0;
  /// Puts or atomics have gone out since the last command that wants an answer.
  bool has_unconfirmed = false;
  FirstError first_error;

  // The target takes packets in order, so a fence has only two things to hold back: packets behind
  // a get, whose bytes are read late, and direct access behind any packet.
  std::uint64_t fences_posted = 0;
  std::uint64_t fences_passed = 0;
  bool gets_come_first = false;
  bool packets_come_first = false;

  int peer_process = 0;  // zero if there is no direct access
  Window window;
};

/// The peer's operations on this side's memory.
struct RmaTarget : RegionReader {
  struct Answer {
    RmaAnswer packet;
    RmaCommand get;  // its length is zero unless there are bytes to send
  };

  explicit RmaTarget(Connection& owner) noexcept;

  Fifo<Answer> answers;
  Verdict first_refusal = Verdict::done;  // since the last answer

  RmaServing::State serving_state = RmaServing::State::idle;
  Operation serving;  // the stream of the first answer

  RmaLanding::State landing_state = RmaLanding::State::idle;
  RmaCommand landing;  // its offset and length follow the stream
  RmaCommand landing_signal;
};

}  // namespace keel::detail
