// Matches receives and tagged messages.
#include "core/receiving.hpp"

#include "base/error.hpp"
#include "core/connecting.hpp"
#include "core/credits.hpp"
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
  PostedEntry* entry = posted.find(tag, connection.id, connection.worker_key());
  if (entry != nullptr) posted.remove(*entry);
  return static_cast<Operation*>(entry);
}

// Fails the endpoint if it may leave no more messages here.
bool has_room(Connection& connection) {
  if (connection.message_count < connection.engine.config.unexpected_messages) [[likely]]
    return true;
  end_connection(connection,
                 make_error(Status::limit_reached,
                            "{} of its messages wait for a receive; post receives sooner, or raise "
                            "the setting unexpected_messages (KEEL_UNEXPECTED_MESSAGES)",
                            connection.message_count));
  return false;
}

// Fails the endpoint if one of its messages could not be stored, since that must not go unnoticed.
Message* stored_or_fail(Connection& connection, Message* message) {
  if (message == nullptr) end_connection(connection, why_not_stored(connection.engine));
  return message;
}

struct Search {
  Message* message = nullptr;    // the oldest that matches
  Connection* source = nullptr;  // if there is none: the endpoint that the match names, if any
  bool is_resolved = true;
};

// What a peer's earlier endpoints have left is found without connecting to it again.
Search search_unexpected(Engine& engine, const Match& match) {
  const auto find = [&](const MatchKey& key) {
    return static_cast<Message*>(engine.unexpected.find(key));
  };
  if (match.source.is_any()) return {find(key_of(match, nullptr))};
  const Directory::Entry* entry = engine.directory.find(match.source.peer());
  if (entry != nullptr) {
    const Endpoint worker = Connection::key_of(entry->remote);
    Message* message = find({match.tag & match.mask, match.mask, worker, SourceKind::worker});
    if (message != nullptr) return {message};
  }
  Connection* source = resolve(engine, match.source);
  if (source == nullptr) return {.is_resolved = false};
  return {entry == nullptr ? find(key_of(match, source)) : nullptr, source};
}

// Null unless the match names a peer whose messages may be missing before the next one that it
// gets.
Status* gap_in_the_way(const Match& match, const Search& search) {
  if (match.source.peer() == Peer::none) return nullptr;
  Connection& next = search.message != nullptr ? search.message->connection : *search.source;
  return next.gap_before == Status::ok ? nullptr : &next.gap_before;
}

Operation* create_receive(Engine& engine, const MutableBuffers& buffer, std::size_t size_bytes) {
  return engine.requests.create(Operation::Kind::receive,
                                [&](Operation& fresh) { fresh.data.assign(buffer, size_bytes); });
}

}  // namespace

Request post_receive(Engine& engine, const Match& match, const MutableBuffers& buffer,
                     const Deadline& deadline) {
  const auto size_bytes = checked_size(buffer);
  if (!size_bytes) return Request(Status::invalid_argument);
  const Search search = search_unexpected(engine, match);
  const auto [message, source, is_resolved] = search;
  if (!is_resolved) return Request(why_unresolved(engine, match.source));
  if (Status* gap = gap_in_the_way(match, search)) return Request(std::exchange(*gap, Status::ok));
  if (message == nullptr && source != nullptr && !Link::expects_messages(source->state)) {
    source->gap_after = Status::ok;  // this receive reports it
    return Request(source->refusal());
  }
  Operation* receive = create_receive(engine, buffer, *size_bytes);
  if (receive == nullptr) return Request(Status::limit_reached);
  if (message != nullptr) {
    receive_message(*message, *receive);
  } else {
    leave_posted(*receive, key_of(match, source), source);
  }
  start_deadline(*receive, deadline);
  return receive->handle();
}

Request post_receive(Engine& engine, Claim claim, const MutableBuffers& buffer,
                     const Deadline& deadline) {
  const auto size_bytes = checked_size(buffer);
  Message* message = find_claimed(engine, claim);
  if (!size_bytes || message == nullptr) return Request(Status::invalid_argument);
  Operation* receive = create_receive(engine, buffer, *size_bytes);
  if (receive == nullptr) return Request(Status::limit_reached);
  receive_message(*message, *receive);
  start_deadline(*receive, deadline);
  return receive->handle();
}

Result<Message*> probe(Engine& engine, const Match& match, bool takes) {
  const Search search = search_unexpected(engine, match);
  const auto [message, source, is_resolved] = search;
  if (!is_resolved) return explain_unresolved(engine, match.source);
  if (Status* gap = gap_in_the_way(match, search)) {
    return make_error(takes ? std::exchange(*gap, Status::ok) : *gap,
                      "an earlier endpoint to this peer has failed, and messages may be lost");
  }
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
  } else if (has_room(connection) &&
             stored_or_fail(connection, store_eager(connection, head, payload)) != nullptr) {
    return;
  }
  release_budget(connection, cost_bytes);
}

void on_rts_tag(Connection& connection, const Rts& rts) {
  if ((rts.head.flags & MessageHead::lacked_budget) != 0) {
    enlarge_budget(connection, eager_cost(PacketType::eager_tag, rts.length));
  }
  if (Operation* receive = take_posted(connection, rts.head.tag)) {
    return start_moving(*receive, connection, rts);
  }
  if (!has_room(connection)) return;
  Message* offer = stored_or_fail(connection, store_offer(connection, rts));
  if (offer != nullptr && connection.hold == Hold::released) {
    fire_offer(*offer, RendezvousOffer::Event::closing);
  }
}

void abort_posted_receives(Engine& engine) {
  engine.requests.for_each([](Operation& operation) {
    if (operation.kind == Operation::Kind::receive) fire_receive(operation, Receive::Event::lost);
  });
}

}  // namespace keel::detail
