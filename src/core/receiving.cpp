// Matches receives and tagged messages.
#include "core/receiving.hpp"

#include "base/error.hpp"
#include "core/connecting.hpp"
#include "core/interrupt.hpp"
#include "core/lifecycle.hpp"
#include "core/moving.hpp"
#include "core/output.hpp"
#include "core/sending.hpp"
#include "core/waiting.hpp"

namespace keel::detail {
namespace {

Operation* take_posted(Connection& connection, Tag tag) {
  PostedQueue& posted = connection.engine.posted;
  PostedEntry* entry = posted.find(tag, connection.id);
  if (entry != nullptr) posted.remove(*entry);
  return static_cast<Operation*>(entry);
}

// Fails the endpoint if it may leave no more messages here.
bool has_room(Connection& connection) {
  const Engine& engine = connection.engine;
  if (connection.message_count < engine.config.unexpected_messages &&
      engine.messages.size() < decltype(engine.messages)::capacity) [[likely]] {
    return true;
  }
  end_connection(connection,
                 make_error(Status::limit_reached,
                            "{} of its messages wait for a receive; post receives sooner, or raise "
                            "the setting unexpected_messages (KEEL_UNEXPECTED_MESSAGES)",
                            connection.message_count));
  return false;
}

}  // namespace

Request post_receive(Engine& engine, const Match& match, const MutableBuffers& buffer,
                     const Deadline& deadline) {
  const auto size_bytes = checked_size(buffer);
  if (!size_bytes) return Request(Status::invalid_argument);
  Connection* source = nullptr;
  if (!match.source.is_any()) {
    source = resolve(engine, match.source);
    if (source == nullptr) return Request(why_unresolved(engine, match.source));
  }
  const MatchKey key = key_of(match, source);
  auto* message = static_cast<Message*>(engine.unexpected.find(key));
  if (message == nullptr && source != nullptr && !Link::expects_messages(source->state)) {
    return Request(source->refusal());
  }
  Operation* receive = engine.requests.create(Operation::Kind::receive);
  if (receive == nullptr) return Request(Status::limit_reached);
  receive->data.assign(buffer, *size_bytes);
  if (message != nullptr) {
    receive_message(*message, *receive);
  } else {
    leave_posted(*receive, key, source);
  }
  start_deadline(*receive, deadline);
  return receive->handle();
}

Request post_receive(Engine& engine, Claim claim, const MutableBuffers& buffer,
                     const Deadline& deadline) {
  const auto size_bytes = checked_size(buffer);
  Message* message = find_claimed(engine, claim);
  if (!size_bytes || message == nullptr) return Request(Status::invalid_argument);
  Operation* receive = engine.requests.create(Operation::Kind::receive);
  if (receive == nullptr) return Request(Status::limit_reached);
  receive->data.assign(buffer, *size_bytes);
  receive_message(*message, *receive);
  start_deadline(*receive, deadline);
  return receive->handle();
}

Result<Message*> probe(Engine& engine, const Match& match) {
  Connection* source = match.source.is_any() ? nullptr : resolve(engine, match.source);
  if (source == nullptr && !match.source.is_any()) return explain_unresolved(engine, match.source);
  auto* message = static_cast<Message*>(engine.unexpected.find(key_of(match, source)));
  if (message == nullptr && source != nullptr && !Link::expects_messages(source->state)) {
    return make_error(source->refusal(), "no message matches, and {} can send no more",
                      source->remote_name);
  }
  return message;
}

Message* find_claimed(Engine& engine, Claim claim) {
  Message* message = engine.messages.find(claim);
  return message != nullptr && message->is_claimed() ? message : nullptr;
}

void on_eager_tag(Connection& connection, const MessageHead& head, ConstBytes payload) {
  const std::uint64_t cost_bytes = eager_cost(PacketType::eager_tag, payload.size());
  if (!connection.account.spend(cost_bytes)) [[unlikely]] {
    return fail_protocol(connection, "an eager message beyond its budget");
  }
  if (Operation* receive = take_posted(connection, head.tag)) {
    deliver_eager(*receive, connection, head, payload);
    release_budget(connection, cost_bytes);
  } else if (has_room(connection)) {
    store_eager(connection, head, payload);
  } else {
    release_budget(connection, cost_bytes);
  }
}

void on_rts_tag(Connection& connection, const Rts& rts) {
  if ((rts.head.flags & MessageHead::lacked_budget) != 0) {
    connection.engine.budgets.enlarge(connection.account,
                                      eager_cost(PacketType::eager_tag, rts.length));
    send_credit(connection);
  }
  if (Operation* receive = take_posted(connection, rts.head.tag)) {
    start_moving(*receive, connection, rts);
  } else if (connection.hold == Hold::released) {
    send_fin(connection, rts.send_id, Outcome::closed);
  } else if (has_room(connection)) {
    store_offer(connection, rts);
  }
}

void abort_posted_receives(Engine& engine) {
  engine.requests.for_each([](Operation& operation) {
    if (operation.kind == Operation::Kind::receive) fire_receive(operation, Receive::Event::lost);
  });
}

}  // namespace keel::detail
