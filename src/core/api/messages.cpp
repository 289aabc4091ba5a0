// The public worker: messages and requests.
#include "core/api/call.hpp"
#include "core/endpoint/active.hpp"
#include "core/endpoint/receiving.hpp"
#include "core/endpoint/sending.hpp"
#include "core/endpoint/unexpected.hpp"
#include "core/progress/cancel.hpp"
#include "core/wireup/connect.hpp"
#include "keel/worker.hpp"

namespace keel {

using detail::change;
using detail::EndpointImpl;
using detail::inspect;
using detail::Message;
using detail::WorkerImpl;

namespace {

Envelope envelope_of(const Message& message) {
  return message.endpoint.envelope(message.rts.head, message.rts.length);
}

// The calls that programs make millions of times a second try a short way first, with no lock if
// the worker needs none. The ways for all cases are kept apart, so that the short ones save no
// registers for them.

[[gnu::noinline]] Request send_any(WorkerImpl* worker, Target target, Tag tag,
                                   const ConstBuffers& data, const SendOptions& options) {
  return post(worker, target,
              [&](EndpointImpl& endpoint) { return post_tagged(endpoint, tag, data, options); });
}

[[gnu::noinline]] Request send_any_active(WorkerImpl* worker, Target target, HandlerId id,
                                          const ConstBuffers& header, const ConstBuffers& data,
                                          const SendOptions& options) {
  return post(worker, target, [&](EndpointImpl& endpoint) {
    return post_active(endpoint, id, header, data, options);
  });
}

[[gnu::noinline]] Request receive_any(WorkerImpl* worker, const Match& match,
                                      const MutableBuffers& buffer, const Deadline& deadline) {
  return change<Request>(
      worker, [&](WorkerImpl& usable) { return post_receive(usable, match, buffer, deadline); });
}

[[gnu::noinline, gnu::flatten]] Completion test_any(WorkerImpl* worker, Request request) {
  return inspect<Completion>(worker,
                             [&](WorkerImpl& usable) { return usable.requests.test(request); });
}

}  // namespace

[[gnu::flatten]] Request Worker::send(Target target, Tag tag, const ConstBuffers& data,
                                      const SendOptions& options) {
  const auto fast_path = [&](WorkerImpl& worker) {
    return try_send_short(find_endpoint(worker, target), detail::PacketType::eager_tag, tag, data,
                          options);
  };
  if (try_fast_path(impl_, fast_path)) [[likely]]
    return Request(Status::ok);
  return send_any(impl_, target, tag, data, options);
}

[[gnu::flatten]] Request Worker::receive(const Match& match, const MutableBuffers& buffer,
                                         const Deadline& deadline) {
  Request request;
  const auto fast_path = [&](WorkerImpl& worker) {
    detail::RequestImpl* receive = try_post_receive(worker, match, buffer);
    if (receive == nullptr) return false;
    start_deadline(*receive, deadline);
    request = receive->handle();
    return true;
  };
  if (try_fast_path(impl_, fast_path)) [[likely]]
    return request;
  return receive_any(impl_, match, buffer, deadline);
}

Result<std::optional<Envelope>> Worker::probe(const Match& match) {
  using Return = Result<std::optional<Envelope>>;
  return change<Return>(impl_, [&](WorkerImpl& worker) -> Return {
    const Result<Message*> message = detail::probe(worker, match, false);
    if (!message) return message.error();
    if (message.value() == nullptr) return std::optional<Envelope>();
    return std::optional(envelope_of(*message.value()));
  });
}

Result<std::optional<ClaimedMessage>> Worker::claim(const Match& match) {
  using Return = Result<std::optional<ClaimedMessage>>;
  return change<Return>(impl_, [&](WorkerImpl& worker) -> Return {
    const Result<Message*> found = detail::probe(worker, match, true);
    if (!found) return found.error();
    Message* message = found.value();
    if (message == nullptr) return std::optional<ClaimedMessage>();
    claim_message(*message);
    return std::optional(ClaimedMessage{message->id, envelope_of(*message)});
  });
}

Request Worker::receive_claimed(Claim claim, const MutableBuffers& buffer,
                                const Deadline& deadline) {
  return change<Request>(
      impl_, [&](WorkerImpl& worker) { return post_receive(worker, claim, buffer, deadline); });
}

Status Worker::discard(Claim claim) {
  return change<Status>(impl_, [&](WorkerImpl& worker) {
    Message* message = find_claimed(worker, claim);
    if (message == nullptr) return Status::invalid_argument;
    discard_message(*message);
    return Status::ok;
  });
}

Status Worker::on_active(HandlerId id, ActiveHandler handler) {
  return change<Status>(impl_, [&](WorkerImpl& worker) {
    auto previous = worker.active_handlers.replace(id, std::move(handler));
    if (worker.delivery != nullptr) worker.retire(std::move(previous));
    return Status::ok;
  });
}

[[gnu::flatten]] Request Worker::send_active(Target target, HandlerId id,
                                             const ConstBuffers& header, const ConstBuffers& data,
                                             const SendOptions& options) {
  const auto fast_path = [&](WorkerImpl& worker) {
    return try_send_short(find_endpoint(worker, target), detail::PacketType::eager_active, id, data,
                          options);
  };
  if (detail::is_one_piece(header, 0) && try_fast_path(impl_, fast_path)) [[likely]]
    return Request(Status::ok);
  return send_any_active(impl_, target, id, header, data, options);
}

Result<Claim> Worker::keep(const ActiveMessage& message) {
  return change<Result<Claim>>(impl_,
                               [&](WorkerImpl& worker) { return detail::keep(worker, message); });
}

Result<ConstBytes> Worker::payload(Claim claim) {
  return inspect<Result<ConstBytes>>(impl_, [&](WorkerImpl& worker) -> Result<ConstBytes> {
    const Message* message = find_claimed(worker, claim);
    if (message == nullptr) return Error{Status::invalid_argument, "that is no open claim"};
    if (message->is_offer()) {
      return Error{Status::invalid_argument, "that payload is still with its sender; receive it"};
    }
    return ConstBytes(message->payload.bytes());
  });
}

[[gnu::flatten]] Completion Worker::test(Request request) {
  if (!is_plain(impl_)) [[unlikely]]
    return test_any(impl_, request);
  return impl_->requests.test(request);
}

Status Worker::on_complete(Request request, CompletionHandler handler) {
  return change<Status>(impl_, [&](WorkerImpl& worker) {
    return worker.requests.on_complete(request, std::move(handler));
  });
}

Status Worker::cancel(Request request) {
  return change<Status>(impl_, [&](WorkerImpl& worker) { return detail::cancel(worker, request); });
}

}  // namespace keel
