// An endpoint's transmissions, from the worker's send to their completion, and the order among
// them.
//
// The worker delivers the messages of one connection in the order sent, so most need no help. The
// exception is a *large* read or write, whose bytes follow by rendezvous and may be overtaken. What
// the endpoint's `msg_order` or `FI_FENCE` puts behind one is held back here until it has
// completed.
#pragma once

#include <list>
#include <unordered_map>
#include <vector>

#include "ofi/links.hpp"
#include "ofi/operation.hpp"

namespace keel::ofi {

/// What a transmission gives to the worker: a tagged message, or a question.
struct Outgoing {
  Tag tag = 0;
  ConstBuffers data{};
  SendOptions options{};

  /// Null for a tagged message. The rest is only for a question.
  const Question* question = nullptr;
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

  /// Starts `operation`, or holds it back. Either way it ends by a completion.
  [[gnu::noinline]] void post(Operation& operation, const Destination& destination,
                              const Outgoing& outgoing);
  /// For a tagged message that the caller has given to the worker itself.
  [[gnu::noinline]] void adopt(Operation& send, Connection connection, Request request,
                               Queue* known_queue = nullptr);

  /// Gives `operation` a reference that lasts until `request` has completed.
  void retain_until(Operation& operation, Request request);
  /// Ends one reference, and with the last the operation. Its first failure is its outcome.
  void release(Operation& operation, Status status);
  /// The operation completes with `FI_ECANCELED` if the cancel has come in time.
  void cancel(Operation& operation);

  /// Starts what is no longer held back, and returns how many queues it has looked at.
  std::size_t resume() { return unblocked_.empty() ? 0 : resume_unblocked(); }
  [[nodiscard]] bool can_resume() const noexcept { return !unblocked_.empty(); }
  /// What has waited for a resolver is to go to `connection`.
  void redirect(Connection resolver, Connection connection);
  void on_disconnect(const EndpointInfo& ended);
  // For an endpoint that closes.

  /// Cancels all but the injects, and what those must follow.
  void cancel_all_but_injects();
  void drop_deferred();

  /// Whether the worker has yet to send an inject, which the client takes for sent.
  [[nodiscard]] bool has_unsent_injects() const noexcept { return unsent_injects_ > 0; }

 private:
  /// A transmission that waits. `outgoing` points into the other members, and to the payload.
  struct Deferred : NonMovable {
    Deferred(Operation& own_operation, const Outgoing& original);

    Operation* operation;
    std::vector<ConstBytes> data;
    Question question;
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
  std::size_t constraints_ = 0;  // the large accesses under way, and the transmissions held back
  std::size_t unsent_injects_ = 0;
};

}  // namespace keel::ofi
