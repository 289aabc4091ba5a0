// Posts sends and receives to the worker, and turns its completions into libfabric's.
#include "ofi/messages.hpp"

#include "ofi/calls.hpp"
#include "ofi/endpoint.hpp"
#include "ofi/pieces.hpp"

namespace keel::ofi {
namespace {

constexpr std::uint64_t either_kind = FI_TAGGED | FI_MSG;

bool is_bad_tag(std::uint64_t tag, std::uint64_t flags) {
  return (flags & FI_TAGGED) != 0 && (tag & untagged_bit) != 0;
}

ssize_t await_receive(Endpoint& endpoint, const Receiving& receive, std::size_t capacity_bytes,
                      Target source, Request request) {
  if (!request.pending()) return -error_number(request.status());
  Operation& operation = endpoint.receptions.take(endpoint.receives, receive.context, receive.flags,
                                                  (receive.flags & either_kind) | FI_RECV);
  operation.request = request;
  operation.capacity_bytes = capacity_bytes;
  operation.target = source;
  endpoint.receiver.watch(operation);
  return 0;
}

void report_peek(Endpoint& endpoint, const Receiving& peek, const Envelope& message) {
  const Entry entry = entry_for(endpoint, peek.context, FI_TAGGED | FI_RECV, message);
  // Its answer is all that a peek is for, and it receives nothing that a counter should count.
  if (endpoint.receives.queue) endpoint.receives.queue->push(entry);
}

ssize_t post_peek(Endpoint& endpoint, const Receiving& peek, const Match& match) {
  const bool is_claim = (peek.flags & FI_CLAIM) != 0;
  const bool is_discard = (peek.flags & FI_DISCARD) != 0;
  if (is_claim && (peek.context == nullptr || endpoint.claims.contains(peek.context))) {
    return -FI_EINVAL;
  }
  endpoint.progress();
  const Result<std::optional<Envelope>> found = endpoint.worker.probe(match);
  if (!found || !found.value()) {
    Failure failure{FI_ENOMSG, Status::pending};
    if (!found) failure = {error_number(found.status()), found.status(), 0, found.error().message};
    const Entry entry{{.op_context = peek.context, .flags = FI_TAGGED | FI_RECV, .tag = peek.tag}};
    if (endpoint.receives.queue) endpoint.receives.queue->push(entry, std::move(failure));
    return 0;
  }
  if (is_claim || is_discard) {
    const ClaimedMessage claimed = *endpoint.worker.claim(match).value();
    if (is_discard) {
      endpoint.worker.discard(claimed.claim);
    } else {
      endpoint.claims.emplace(peek.context, claimed);
    }
  }
  report_peek(endpoint, peek, *found.value());
  return 0;
}

ssize_t post_claimed(Endpoint& endpoint, const Receiving& receive, std::size_t capacity_bytes) {
  const auto held = endpoint.claims.extract(receive.context);
  if (held.empty()) return -FI_EINVAL;
  const auto& [claim, message] = held.mapped();
  if ((receive.flags & FI_DISCARD) == 0) {
    return await_receive(endpoint, receive, capacity_bytes, message.source,
                         endpoint.worker.receive(claim, receive.buffer));
  }
  endpoint.worker.discard(claim);
  report_peek(endpoint, receive, message);
  return 0;
}

}  // namespace

std::size_t Receiver::check() {
  if (newest_ == nullptr) return 0;
  const Completion completion = endpoint_.worker.test(newest_->request);
  if (completion.status == Status::pending) return 0;
  finish(*std::exchange(newest_, nullptr), completion);
  return 1;
}

void Receiver::hand_over() {
  Operation* const receive = std::exchange(newest_, nullptr);
  if (receive == nullptr) return;
  endpoint_.worker.on_complete(receive->request, [this, receive](const Completion& completion) {
    finish(*receive, completion);
  });
}

void Receiver::finish(Operation& receive, const Completion& completion) {
  endpoint_.receptions.release(receive);
  report_receive(endpoint_, entry_for(endpoint_, receive.context, receive.kind, completion.message),
                 receive.flags, receive.capacity_bytes, completion, receive.target);
}

ssize_t post_send(Endpoint& endpoint, const Sending& send) {
  const std::uint64_t flags = send.flags;
  if ((flags & impossible_options) != 0) return -FI_EBADFLAGS;
  if (is_bad_tag(send.tag, flags)) return -FI_EINVAL;
  const bool needs_answer = (flags & (FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE)) != 0;
  // A close that has arrived already refuses this send. Over TCP, writing could hide it behind a
  // reset.
  if (needs_answer) endpoint.progress();
  Peer peer = Peer::none;
  if (const int error = endpoint.admit(send.destination, peer)) return error;

  ConstBuffers data = send.data;
  if ((flags & FI_INJECT) != 0) {
    // Only the worker's answer tells whether it still needs the bytes, and then it is too late.
    const std::size_t size_bytes = size_of(data);
    if (size_bytes > small_bytes) return size_bytes == invalid_size ? -FI_EINVAL : -FI_EMSGSIZE;
    std::vector<std::byte>& copy = endpoint.transmissions.spare().copy;
    if (copy.size() < size_bytes) copy.resize(size_bytes);
    std::byte* next = copy.data();
    for (const ConstBytes piece : data.pieces()) next = std::ranges::copy(piece, next).out;
    data = {copy.data(), size_bytes};
  }
  SendOptions options{.synchronous = (flags & FI_MATCH_COMPLETE) != 0};
  if ((flags & FI_REMOTE_CQ_DATA) != 0) options.immediate = send.immediate;
  const Tag tag = (flags & FI_TAGGED) != 0 ? send.tag : untagged_bit;
  const Request request = endpoint.worker.send(peer, tag, data, options);

  const std::uint64_t kind = (flags & either_kind) | FI_SEND;
  if (!request.pending()) {
    if (request.status() != Status::ok) return -error_number(request.status());
    if (!needs_answer) {
      endpoint.sends.succeed({{.op_context = send.context, .flags = kind}}, flags);
      return 0;
    }
  }
  Operation& operation = endpoint.transmissions.take(endpoint.sends, send.context, flags, kind);
  operation.target = peer;
  operation.request = request;
  endpoint.hold_until(operation, request);
  if (needs_answer)
    endpoint.initiator.confirm(operation, endpoint.links.connection_of(send.destination));
  return 0;
}

ssize_t post_receive(Endpoint& endpoint, const Receiving& receive) {
  const std::uint64_t flags = receive.flags;
  const bool is_tagged = (flags & FI_TAGGED) != 0;
  const std::uint64_t peeking = flags & (FI_PEEK | FI_CLAIM | FI_DISCARD);
  if (!endpoint.is_enabled()) return -FI_EOPBADSTATE;
  if ((flags & impossible_options) != 0 || peeking == FI_DISCARD ||
      (is_tagged ? (flags & FI_MULTI_RECV) != 0 : peeking != 0)) {
    return -FI_EBADFLAGS;
  }
  const bool has_buffer = (flags & (FI_PEEK | FI_DISCARD)) == 0;
  const std::size_t capacity_bytes = has_buffer ? size_of(receive.buffer) : 0;
  if (capacity_bytes == invalid_size) return -FI_EINVAL;
  if (peeking != 0 && (peeking & FI_PEEK) == 0)
    return post_claimed(endpoint, receive, capacity_bytes);

  if (is_bad_tag(receive.tag & ~receive.ignore, flags)) return -FI_EINVAL;
  Match match{.tag = untagged_bit};
  if (is_tagged) match = {receive.tag & ~untagged_bit, ~receive.ignore | untagged_bit};
  if (endpoint.has_directed_receives && receive.source != FI_ADDR_UNSPEC) {
    Peer peer = Peer::none;
    if (const int error = endpoint.resolve(receive.source, peer)) return error;
    match.source = peer;
  }
  if (peeking != 0) return post_peek(endpoint, receive, match);
  if (!is_tagged && ((flags & FI_MULTI_RECV) != 0 || !endpoint.multi_receives.empty())) {
    endpoint.receiver.hand_over();  // so that entries keep the order of the receives
    return endpoint.multi_receives.post(receive, match.source);
  }
  return await_receive(endpoint, receive, capacity_bytes, match.source,
                       endpoint.worker.receive(match, receive.buffer));
}

Entry entry_for(Endpoint& endpoint, void* context, std::uint64_t kind, const Envelope& message) {
  return {{.op_context = context,
           .flags = kind | (message.immediate ? FI_REMOTE_CQ_DATA : 0),
           .len = message.length,
           .data = message.immediate.value_or(0),
           .tag = message.tag & ~untagged_bit},
          endpoint.links.source_of(message)};
}

void report_receive(Endpoint& endpoint, Entry entry, std::uint64_t flags,
                    std::size_t capacity_bytes, const Completion& completion, Target source) {
  if (completion.status == Status::ok) [[likely]]
    return endpoint.receives.succeed(entry, flags);
  if (completion.message.source != Connection::none) source = completion.message.source;
  Failure failure = endpoint.describe(completion.cause, source);
  const bool is_truncated = completion.status == Status::truncated;
  if (is_truncated) failure.overflow_bytes = entry.fields.len - capacity_bytes;
  entry.fields.len = is_truncated ? capacity_bytes : 0;
  endpoint.receives.fail(entry, std::move(failure));
}

}  // namespace keel::ofi
