// Orders and completes an endpoint's *transmissions*: its sends, reads, writes and atomics.
//
// An access is either a *request*, which is an active message to the target's handler, or *direct*
// (see direct_path.hpp). The worker delivers a connection's messages in order, so sends and most
// requests need no help. Two things may be overtaken: a direct access, and a *large* read or write,
// whose bytes go by rendezvous. A transmission that must follow one of those is deferred here until
// that has completed.
#pragma once

#include <list>
#include <unordered_map>

#include "ofi/direct_path.hpp"
#include "ofi/links.hpp"

namespace keel::ofi {

class Transmitter {
  struct Queue;

 public:
  /// `orders` are the `FI_ORDER_*` bits that the client has been promised.
  Transmitter(Endpoint& endpoint, std::uint64_t promised_orders);

  /// True if no transmission needs to be checked against those before it, unless it is a fence.
  [[nodiscard]] bool is_unconstrained() const noexcept { return constraints_ == 0; }

  /// True if the access can probably go direct, and need not follow earlier sends.
  [[nodiscard]] bool may_overtake_sends(Connection connection, const Outgoing& access,
                                        std::uint64_t flags) const noexcept;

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

  /// Completes direct accesses, or repeats them as requests if Keel has refused them.
  void on_direct_end(Connection connection, std::list<Deferred> accesses, Status status);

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
  /// `message` is a send or a request.
  enum class Path : std::uint8_t { wait, message, direct };

  /// The transmissions on one connection.
  struct Queue : ListHook {
    Connection connection = Connection::none;
    std::size_t started = 0;  // and not completed, like the next three
    std::size_t requests = 0;
    std::size_t large_reads = 0;
    std::size_t large_writes = 0;
    std::optional<Extent> written{};    // covers all the large writes, if one extent can
    bool has_send_to_follow = false;    // which no request has followed yet
    std::size_t eager_limit_bytes = 0;  // like the next, unknown until the connection is open
    std::string_view transport{};
    std::list<Deferred> deferred{};
  };

  Queue& queue_of(Connection connection);
  void unblock(Queue& queue) noexcept;
  void learn_transport(Queue& queue);
  [[nodiscard]] TransmitState state_as_message(Queue& queue, const Outgoing& outgoing);
  [[nodiscard]] bool must_wait(const Queue& queue, const Outgoing& outgoing,
                               TransmitState state) const;
  [[nodiscard]] bool prefers_direct(Queue& queue, const Outgoing& outgoing);
  [[nodiscard]] Path select_path(Queue& queue, const Operation& operation, const Outgoing& outgoing,
                                 TransmitState state);
  Path try_send(Queue& queue, Operation& operation, const Outgoing& outgoing);
  void start_deferred(Queue& queue);
  void count_start(Queue& queue, Operation& operation, TransmitState state,
                   std::span<const Extent> extents);
  void count_end(const Operation& operation);
  void end_wait(Operation& operation, Status status);
  [[gnu::noinline]] std::size_t resume_unblocked();
  void add_unsent(const Operation& operation);
  void remove_unsent(const Operation& operation);

  Endpoint& endpoint_;
  const std::uint64_t orders_;
  DirectPath direct_;
  std::unordered_map<Connection, Queue> queues_;
  List<Queue> unblocked_;
  std::size_t constraints_ = 0;  // the large requests, direct accesses and deferred transmissions
  std::size_t unsent_injects_ = 0;
};

}  // namespace keel::ofi
