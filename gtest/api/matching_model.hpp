// A naive model of tag matching. It generates a random plan of calls, with their expected results.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <random>
#include <vector>

#include "keel/keel.hpp"

namespace keel::test::model {

inline constexpr std::size_t eager_limit_bytes = 256;
inline constexpr std::size_t receiver = 0;
inline constexpr std::size_t senders = 2;  // ranks 1 and up

/// An index into `Plan::messages`, if there is such a message.
using Found = std::optional<std::size_t>;

struct Message {
  std::size_t sender;
  Tag tag;
  std::size_t size_bytes;
  bool synchronous;
  Status outcome = Status::ok;

  [[nodiscard]] bool is_rendezvous() const { return synchronous || size_bytes > eager_limit_bytes; }
};

/// A receive, a probe or a claim.
struct Query {
  Tag tag;
  Tag mask;
  std::optional<std::size_t> sender;
  std::size_t room_bytes;
  Found found;

  [[nodiscard]] bool accepts(const Message& message) const {
    return ((message.tag ^ tag) & mask) == 0 && sender.value_or(message.sender) == message.sender;
  }
};

enum class Call { send, cancel_send, receive, cancel_receive, probe, claim, discard };

struct Step {
  Call call;
  std::size_t index;  // of a message for a sender, and of a query for the receiver
};

/// One role acts, and all that it sent arrives before the next turn.
struct Turn {
  std::size_t rank;
  std::vector<Step> steps;
};

struct Plan {
  std::vector<Message> messages;
  std::vector<Query> queries;
  std::vector<Turn> turns;
  std::size_t deepest_posted = 0;
  std::size_t deepest_unexpected = 0;
};

class Planner {
 public:
  explicit Planner(std::uint64_t seed) : random_(seed) {}

  /// At first receives outnumber messages, and later the reverse, so that both queues grow deep and
  /// then drain.
  Plan write(std::size_t turn_count) && {
    for (std::size_t turn = 0; turn < turn_count; ++turn) {
      const bool receives = (turn / 6 % 2 == 0) == (turn % 3 != 2);
      begin_turn(receives ? receiver : 1 + below(senders));
      const std::size_t arrived = plan_.messages.size();
      for (std::size_t left = 100 + below(300); left > 0; --left) {
        receives ? receiver_step() : sender_step(arrived);
        plan_.deepest_posted = std::max(plan_.deepest_posted, posted_.size());
        plan_.deepest_unexpected = std::max(plan_.deepest_unexpected, unexpected_.size());
      }
    }
    begin_turn(receiver);
    while (!unexpected_.empty()) ask(Call::receive, {0, 0, {}, largest_bytes, {}});
    while (!posted_.empty()) cancel_receive(posted_.back());
    return std::move(plan_);
  }

 private:
  static constexpr std::size_t largest_bytes = 2 * eager_limit_bytes;

  std::size_t below(std::size_t limit) { return random_() % limit; }
  // A few values are common, so that many messages have the same tag.
  Tag any_tag() { return below(3) == 0 ? below(3) : below(16) << 60U | below(16); }
  void begin_turn(std::size_t rank) { plan_.turns.push_back({rank, {}}); }
  void add(Call call, std::size_t index) { plan_.turns.back().steps.push_back({call, index}); }

  void sender_step(std::size_t arrived) {
    const std::size_t rank = plan_.turns.back().rank;
    if (arrived == 0 || below(8) != 0) {
      return send({rank, any_tag(), below(largest_bytes), below(8) == 0});
    }
    const std::size_t index = arrived - 1 - below(std::min<std::size_t>(arrived, 500));
    Message& message = plan_.messages[index];
    if (message.sender != rank) return;
    if (message.is_rendezvous() && std::erase(unexpected_, index) > 0) {
      message.outcome = Status::cancelled;
    }
    add(Call::cancel_send, index);
  }

  void send(const Message& message) {
    const std::size_t index = plan_.messages.size();
    plan_.messages.push_back(message);
    add(Call::send, index);
    const auto taker = std::find_if(posted_.begin(), posted_.end(), [&](std::size_t query) {
      return plan_.queries[query].accepts(message);
    });
    if (taker == posted_.end()) return unexpected_.push_back(index);
    deliver(plan_.queries[*taker], index);
    posted_.erase(taker);
  }

  void receiver_step() {
    const std::size_t choice = below(20);
    if (choice < 2 && !posted_.empty()) return cancel_receive(posted_[below(posted_.size())]);
    Query query{any_tag(), ~Tag{0}, {}, below(10) == 0 ? below(largest_bytes) : largest_bytes, {}};
    if (below(5) == 0) query.mask = std::array<Tag, 4>{0, 0xf, Tag{0xf} << 60U, 1}.at(below(4));
    if (below(2) == 0) query.sender = 1 + below(senders);
    const std::array<Call, 4> rarer{Call::probe, Call::probe, Call::claim, Call::discard};
    ask(choice < 16 ? Call::receive : rarer.at(choice - 16), query);
  }

  void ask(Call call, const Query& asked) {
    const std::size_t index = plan_.queries.size();
    Query& query = plan_.queries.emplace_back(asked);
    add(call, index);
    const auto first = std::find_if(unexpected_.begin(), unexpected_.end(), [&](std::size_t each) {
      return query.accepts(plan_.messages[each]);
    });
    if (first == unexpected_.end()) {
      if (call == Call::receive) posted_.push_back(index);
      return;
    }
    query.found = *first;
    if (call == Call::probe) return;
    Message& message = plan_.messages[*first];
    if (call != Call::discard) deliver(query, *first);
    if (call == Call::discard && message.is_rendezvous()) message.outcome = Status::declined;
    unexpected_.erase(first);
  }

  void deliver(Query& query, std::size_t index) {
    Message& message = plan_.messages[index];
    query.found = index;
    if (message.is_rendezvous() && message.size_bytes > query.room_bytes) {
      message.outcome = Status::truncated;
    }
  }

  void cancel_receive(std::size_t index) {
    std::erase(posted_, index);
    add(Call::cancel_receive, index);
  }

  std::mt19937_64 random_;
  Plan plan_;
  std::vector<std::size_t> posted_;      // queries, oldest first
  std::vector<std::size_t> unexpected_;  // messages, oldest first
};

}  // namespace keel::test::model
