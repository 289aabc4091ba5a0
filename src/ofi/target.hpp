// The side that answers: it carries out peers' reads, writes and atomics, and confirms their sends.
#pragma once

#include <functional>
#include <list>
#include <unordered_map>

#include "ofi/wire.hpp"

namespace keel::ofi {

class Endpoint;

/// Carries out a question, and answers it.
void serve(Endpoint& endpoint, const ActiveMessage& message);

/// Counts the answers and transfers that wait for each peer, so that one that asks and never reads
/// cannot make them pile up without end.
class Backlog {
 public:
  explicit Backlog(Endpoint& endpoint) : endpoint_(endpoint) {}

  /// Whether `asker` may have another answer. If not, its connection has been given up.
  [[nodiscard]] bool admits(Connection asker);
  /// Counts `request` against `asker` until it has completed, and then runs `then`.
  void await(Connection asker, Request request, CompletionHandler then);
  /// The same, but each `then` also waits for those of the asker's earlier calls of this.
  void await_in_order(Connection asker, Request request, CompletionHandler then);
  /// For an answer whose outcome nobody needs. It leaves even if the client makes no further call.
  void add(Connection asker, Request answer);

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
