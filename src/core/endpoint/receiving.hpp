// Tag matching: receives meet messages, whichever comes first.
#pragma once

#include <optional>

#include "core/api/worker_impl.hpp"
#include "core/wireup/connect.hpp"

namespace keel::detail {

/// A `Peer` stands for all endpoints to its worker, so that order holds across a reconnect.
/// `source` is the endpoint that `match` names now, or null if it names none.
[[nodiscard]] inline MatchKey key_of(const Match& match, const EndpointImpl* source) noexcept {
  const Tag tag = match.tag & match.mask;
  if (source == nullptr) return {tag, match.mask, Endpoint::none};
  if (match.source.peer() == Peer::none) return {tag, match.mask, source->id};
  return {tag, match.mask, source->worker_key(), SourceKind::worker};
}

/// Has a receive wait for its message.
inline void leave_posted(RequestImpl& receive, const MatchKey& key, EndpointImpl* source) noexcept {
  receive.worker.posted.push(receive, key);
  receive.endpoint = source;
  if (source != nullptr) source->receives.push_back(receive);
}

/// The short way, for when no message waits. If null, nothing has happened.
[[nodiscard]] inline RequestImpl* try_post_receive(WorkerImpl& worker, const Match& match,
                                                   const MutableBuffers& buffer) {
  if (!worker.unexpected.empty() || !is_one_piece(buffer)) return nullptr;
  EndpointImpl* source = nullptr;
  if (!match.source.is_any()) {
    source = find_endpoint(worker, match.source);
    if (source == nullptr || !Link::expects_messages(source->state) ||
        source->gap_before != Status::ok)
      return nullptr;
  }
  RequestImpl* receive = worker.requests.reuse(RequestImpl::Kind::receive);
  if (receive == nullptr) return nullptr;
  receive->data.assign(buffer.pieces().front());
  leave_posted(*receive, key_of(match, source), source);
  return receive;
}

Request post_receive(WorkerImpl& worker, const Match& match, const MutableBuffers& buffer,
                     const Deadline& deadline);
Request post_receive(WorkerImpl& worker, Claim claim, const MutableBuffers& buffer,
                     const Deadline& deadline);

/// The unexpected message that a receive would match; null if there is none yet. If it `takes`, an
/// error that stands for lost messages is given only this once.
Result<Message*> probe(WorkerImpl& worker, const Match& match, bool takes);
/// Null unless `claim` names a message that has been claimed.
[[nodiscard]] Message* find_claimed(WorkerImpl& worker, Claim claim);

/// The short way, for a message that fits the oldest receive. If false, nothing has happened.
[[nodiscard]] inline bool try_deliver_at_once(EndpointImpl& endpoint, const MessageHead& head,
                                              ConstBytes payload) {
  WorkerImpl& worker = endpoint.worker;
  auto* receive = static_cast<RequestImpl*>(
      worker.posted.oldest_if_accepting(head.tag, endpoint.id, endpoint.worker_key()));
  if (receive == nullptr || payload.size() > receive->data.front().size() ||
      !endpoint.account.spend_and_free(payload.size() + eager_overhead_bytes)) {
    return false;
  }
  copy_bytes(receive->data.front().data(), payload.data(), payload.size());
  unlist<PostedEntry>(*receive);
  receive->result.message = endpoint.envelope(head, payload.size());
  worker.take_step<Receive, Receive::State::posted, Receive::Event::eager>(receive->receive_state,
                                                                           receive->number());
  worker.requests.finish_posted(*receive);
  return true;
}

void on_eager_tag(EndpointImpl& endpoint, const MessageHead& head, ConstBytes payload);
void on_rts_tag(EndpointImpl& endpoint, const Rts& rts);

/// Ends the receives from any source, which no endpoint's end does.
void abort_posted_receives(WorkerImpl& worker);

}  // namespace keel::detail
