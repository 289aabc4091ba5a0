// Matches receives and tagged messages.
#include "core/endpoint/receiving.hpp"

#include "base/error.hpp"
#include "core/endpoint/channel.hpp"
#include "core/endpoint/credits.hpp"
#include "core/endpoint/lifecycle.hpp"
#include "core/endpoint/rndv_receive.hpp"
#include "core/endpoint/sending.hpp"
#include "core/endpoint/unexpected.hpp"
#include "core/progress/cancel.hpp"
#include "core/wireup/connect.hpp"

namespace keel::detail {
namespace {

RequestImpl* take_posted(EndpointImpl& endpoint, Tag tag) {
  PostedQueue& posted = endpoint.worker.posted;
  PostedEntry* entry = posted.find(tag, endpoint.id, endpoint.worker_key());
  if (entry != nullptr) posted.remove(*entry);
  return static_cast<RequestImpl*>(entry);
}

// Fails the endpoint if it may leave no more messages here.
bool has_room(EndpointImpl& endpoint) {
  if (endpoint.message_count < endpoint.worker.config.unexpected_messages) [[likely]]
    return true;
  end_endpoint(endpoint,
               make_error(Status::limit_reached,
                          "{} of its messages wait for a receive; post receives sooner, or raise "
                          "the setting unexpected_messages (KEEL_UNEXPECTED_MESSAGES)",
                          endpoint.message_count));
  return false;
}

// Fails the endpoint if one of its messages could not be stored, since that must not go unnoticed.
Message* stored_or_fail(EndpointImpl& endpoint, Message* message) {
  if (message == nullptr) end_endpoint(endpoint, why_not_stored(endpoint.worker));
  return message;
}

struct Search {
  Message* message = nullptr;      // the oldest that matches
  EndpointImpl* source = nullptr;  // if there is none: the endpoint that the match names, if any
  bool is_resolved = true;
};

// What a peer's earlier endpoints have left is found without connecting to it again.
Search search_unexpected(WorkerImpl& worker, const Match& match) {
  const auto find = [&](const MatchKey& key) {
    return static_cast<Message*>(worker.unexpected.find(key));
  };
  if (match.source.is_any()) return {find(key_of(match, nullptr))};
  const AddressTable::Entry* entry = worker.address_table.find(match.source.peer());
  if (entry != nullptr) {
    const Endpoint sender = EndpointImpl::key_of(entry->remote);
    Message* message = find({match.tag & match.mask, match.mask, sender, SourceKind::worker});
    if (message != nullptr) return {message};
  }
  EndpointImpl* source = resolve(worker, match.source);
  if (source == nullptr) return {.is_resolved = false};
  return {entry == nullptr ? find(key_of(match, source)) : nullptr, source};
}

// Null unless the match names a peer whose messages may be missing before the next one that it
// gets.
Status* gap_in_the_way(const Match& match, const Search& search) {
  if (match.source.peer() == Peer::none) return nullptr;
  EndpointImpl& next = search.message != nullptr ? search.message->endpoint : *search.source;
  return next.gap_before == Status::ok ? nullptr : &next.gap_before;
}

RequestImpl* create_receive(WorkerImpl& worker, const MutableBuffers& buffer,
                            std::size_t size_bytes) {
  return worker.requests.create(RequestImpl::Kind::receive,
                                [&](RequestImpl& fresh) { fresh.data.assign(buffer, size_bytes); });
}

}  // namespace

Request post_receive(WorkerImpl& worker, const Match& match, const MutableBuffers& buffer,
                     const Deadline& deadline) {
  const auto size_bytes = checked_size(buffer);
  if (!size_bytes) return Request(Status::invalid_argument);
  const Search search = search_unexpected(worker, match);
  const auto [message, source, is_resolved] = search;
  if (!is_resolved) return Request(why_unresolved(worker, match.source));
  if (Status* gap = gap_in_the_way(match, search)) return Request(std::exchange(*gap, Status::ok));
  if (message == nullptr && source != nullptr && !Link::expects_messages(source->state)) {
    source->gap_after = Status::ok;  // this receive reports it
    return Request(source->refusal());
  }
  RequestImpl* receive = create_receive(worker, buffer, *size_bytes);
  if (receive == nullptr) return Request(Status::limit_reached);
  if (message != nullptr) {
    receive_message(*message, *receive);
  } else {
    leave_posted(*receive, key_of(match, source), source);
  }
  start_deadline(*receive, deadline);
  return receive->handle();
}

Request post_receive(WorkerImpl& worker, Claim claim, const MutableBuffers& buffer,
                     const Deadline& deadline) {
  const auto size_bytes = checked_size(buffer);
  Message* message = find_claimed(worker, claim);
  if (!size_bytes || message == nullptr) return Request(Status::invalid_argument);
  RequestImpl* receive = create_receive(worker, buffer, *size_bytes);
  if (receive == nullptr) return Request(Status::limit_reached);
  receive_message(*message, *receive);
  start_deadline(*receive, deadline);
  return receive->handle();
}

Result<Message*> probe(WorkerImpl& worker, const Match& match, bool takes) {
  const Search search = search_unexpected(worker, match);
  const auto [message, source, is_resolved] = search;
  if (!is_resolved) return explain_unresolved(worker, match.source);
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

Message* find_claimed(WorkerImpl& worker, Claim claim) {
  Message* message = worker.messages.find(claim);
  return message != nullptr && message->is_claimed() ? message : nullptr;
}

void on_eager_tag(EndpointImpl& endpoint, const MessageHead& head, ConstBytes payload) {
  const std::uint64_t cost_bytes = eager_cost(PacketType::eager_tag, payload.size());
  if (!endpoint.account.spend(cost_bytes)) [[unlikely]] {
    return fail_protocol(endpoint, "an eager message beyond its budget");
  }
  if (RequestImpl* receive = take_posted(endpoint, head.tag)) {
    deliver_eager(*receive, endpoint, head, payload);
  } else if (has_room(endpoint) &&
             stored_or_fail(endpoint, store_eager(endpoint, head, payload)) != nullptr) {
    return;
  }
  release_budget(endpoint, cost_bytes);
}

void on_rts_tag(EndpointImpl& endpoint, const Rts& rts) {
  if ((rts.head.flags & MessageHead::lacked_budget) != 0) {
    enlarge_budget(endpoint, eager_cost(PacketType::eager_tag, rts.length));
  }
  if (RequestImpl* receive = take_posted(endpoint, rts.head.tag)) {
    return start_moving(*receive, endpoint, rts);
  }
  if (!has_room(endpoint)) return;
  Message* offer = stored_or_fail(endpoint, store_offer(endpoint, rts));
  if (offer != nullptr && endpoint.hold == Hold::released) {
    fire_offer(*offer, RendezvousOffer::Event::closing);
  }
}

void abort_posted_receives(WorkerImpl& worker) {
  worker.requests.for_each([](RequestImpl& operation) {
    if (operation.kind == RequestImpl::Kind::receive) fire_receive(operation, Receive::Event::lost);
  });
}

}  // namespace keel::detail
