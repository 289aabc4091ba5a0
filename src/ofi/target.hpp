// The target of the reads, writes and atomics that come as requests. It also confirms the sends of
// its peers, and gives them the keys for direct accesses.
#pragma once

#include <list>
#include <unordered_map>

#include "ofi/wire.hpp"

namespace keel::ofi {

class Endpoint;

/// Carries out a request, and replies to it.
void serve(Endpoint& endpoint, const ActiveMessage& message);
/// Replies to a `KeyRequest`.
void serve_key(Endpoint& endpoint, const ActiveMessage& message);

/// Counts the replies and transfers that are pending for each peer, so that a peer that sends
/// requests and never reads cannot use up memory.
class Backlog {
 public:
  explicit Backlog(Endpoint& endpoint) : endpoint_(endpoint) {}

  /// Whether `initiator` may have another reply. If not, this has aborted its connection.
  [[nodiscard]] bool admits(Connection initiator);
  /// Counts `request` against `initiator` until it has completed, and then runs `then`.
  void await(Connection initiator, Request request, CompletionHandler then);
  /// The same, but for one initiator the handlers run in the order of these calls.
  void await_in_order(Connection initiator, Request request, CompletionHandler then);
  /// For a reply whose outcome nobody needs. It is sent even if the client makes no further call.
  void add(Connection initiator, Request reply);

 private:
  struct InOrder {
    CompletionHandler then;
    Completion completion{};
  };

  Endpoint& endpoint_;
  std::unordered_map<Connection, std::size_t> counts_;
  std::unordered_map<Connection, std::list<InOrder>> in_order_;
};

}  // namespace keel::ofi
