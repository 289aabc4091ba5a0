// Orders and completes an endpoint's *transmissions*: its sends, reads, writes and atomics.
//
// The worker delivers a connection's messages in order, so most need no help. The exception is a
// *large* read or write, whose bytes go by rendezvous and may be overtaken. A transmission that
// `msg_order` or `FI_FENCE` orders after one is deferred here until that has completed.
#pragma once

#include <list>
#include <unordered_map>
#include <vector>

#include "ofi/links.hpp"
#include "ofi/operation.hpp"

namespace keel::ofi {

/// What a transmission gives to the worker: a tagged message, or an RMA request.
struct Outgoing {
  Tag tag = 0;
  ConstBuffers data{};
  SendOptions options{};

  /// Null for a tagged message. The fields below are only for an RMA request.
  const RmaRequest* request = nullptr;
  std::span<const Extent> extents{};
  ConstBytes header{};
};

class Transmitter {
  struct Queue;

 public:
  /// `orders` are the `FI_ORDER_*` bits that the client has been promised.
  Transmitter(Endpoint& endpoint, std::uint64_t orders) : endpoint_(endpoint), orders_(orders) {}

  /// True if no transmission needs to be checked against those before it, unless it is a fence.
  [[nodiscard]] bool is_unconstrained() const noexcept { return constraints_ == 0; }

  /// Starts `operation`, or defers it. Either way it gets a completion.
  [[gnu::noinline]] void post(Operation& operation, const Destination& destination,
                              const Outgoing& outgoing);
  /// For a tagged message that the caller has given to the worker itself.
  [[gnu::noinline]] void adopt(Operation& send, Connection connection, Request request,
                               Queue* known_queue = nullptr);

  /// Gives `operation` a reference that lasts until `request` has completed.
  void retain_until(Operation& operation, Request request);
  /// Drops one reference. The last completes the operation, with the first error of any.
  void release(Operation& operation, Status status);
  /// The operation completes with `FI_ECANCELED` if the cancel has come in time.
  void cancel(Operation& operation);

  /// Starts deferred transmissions that need wait no longer. Returns how many queues it visited.
  std::size_t resume() { return unblocked_.empty() ? 0 : resume_unblocked(); }
  [[nodiscard]] bool can_resume() const noexcept { return !unblocked_.empty(); }
  /// Moves the transmissions that waited for `resolver` to `connection`.
  void redirect(Connection resolver, Connection connection);
  void on_disconnect(const EndpointInfo& ended);
  // For an endpoint that closes.

  /// Cancels all but the injects, and what those must follow.
  void cancel_all_but_injects();
  void drop_deferred();

  /// Whether an inject is still queued, although the client regards it as sent.
  [[nodiscard]] bool has_unsent_injects() const noexcept { return unsent_injects_ > 0; }

 private:
  /// A transmission that waits. `outgoing` points into the other members, and to the payload.
  struct Deferred : NonMovable {
    Deferred(Operation& own_operation, const Outgoing& original);

    Operation* operation;
    std::vector<ConstBytes> data;
    RmaRequest request;
    std::vector<Extent> extents;
    std::vector<std::byte> header;
    Outgoing outgoing;
  };

  /// The transmissions on one connection.
  struct Queue : ListHook {
    Connection connection = Connection::none;
    std::size_t started = 0;  // and not completed, like the next two
    std::size_t large_reads = 0;
    std::size_t large_writes = 0;
    std::optional<Extent> written{};  // covers all the large writes, if one extent can
    std::size_t eager_limit_bytes = 0;
    std::list<Deferred> deferred{};
  };

  Queue& queue_of(Connection connection);
  void unblock(Queue& queue) noexcept;
  [[nodiscard]] TransmitState state_once_started(Queue& queue, const Outgoing& outgoing);
  [[nodiscard]] bool must_wait(const Queue& queue, const Outgoing& outgoing,
                               TransmitState state) const;
  bool try_start(Queue& queue, Operation& operation, const Outgoing& outgoing);
  void count_start(Queue& queue, Operation& operation, TransmitState state,
                   std::span<const Extent> extents);
  void count_end(const Operation& operation);
  void end_wait(Operation& operation, Status status);
  [[gnu::noinline]] std::size_t resume_unblocked();
  void add_unsent(const Operation& operation);
  void remove_unsent(const Operation& operation);

  Endpoint& endpoint_;
  const std::uint64_t orders_;
  std::unordered_map<Connection, Queue> queues_;
  List<Queue> unblocked_;
  std::size_t constraints_ = 0;  // the large accesses in flight, and the deferred transmissions
  std::size_t unsent_injects_ = 0;
};

}  // namespace keel::ofi
