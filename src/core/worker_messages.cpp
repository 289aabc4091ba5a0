// The public worker: messages and requests.
#include "core/active.hpp"
#include "core/call.hpp"
#include "core/connecting.hpp"
#include "core/interrupt.hpp"
#include "core/receiving.hpp"
#include "core/sending.hpp"
#include "core/waiting.hpp"
#include "keel/worker.hpp"

namespace keel {

using detail::change;
using detail::Connection;
using detail::Engine;
using detail::inspect;
using detail::Message;

namespace {

Envelope envelope_of(const Message& message) {
  return message.connection.envelope(message.rts.head, message.rts.length);
}

// The calls that programs make millions of times a second try a short way first, with no lock if
// the worker needs none. The ways for all cases are kept apart, so that the short ones save no
// registers for them.

[[gnu::noinline]] Request send_any(Engine* engine, Target target, Tag tag, const ConstBuffers& data,
                                   const SendOptions& options) {
  return post(engine, target,
              [&](Connection& connection) { return post_tagged(connection, tag, data, options); });
}

[[gnu::noinline]] Request send_any_active(Engine* engine, Target target, HandlerId id,
                                          const ConstBuffers& header, const ConstBuffers& data,
                                          const SendOptions& options) {
  return post(engine, target, [&](Connection& connection) {
    return post_active(connection, id, header, data, options);
  });
}

[[gnu::noinline]] Request receive_any(Engine* engine, const Match& match,
                                      const MutableBuffers& buffer, const Deadline& deadline) {
  return change<Request>(
      engine, [&](Engine& usable) { return post_receive(usable, match, buffer, deadline); });
}

[[gnu::noinline, gnu::flatten]] Completion test_any(Engine* engine, Request request) {
  return inspect<Completion>(engine, [&](Engine& usable) { return usable.requests.test(request); });
}

}  // namespace

[[gnu::flatten]] Request Worker::send(Target target, Tag tag, const ConstBuffers& data,
                                      const SendOptions& options) {
  const auto short_way = [&](Engine& engine) {
    return try_send_short(find_connection(engine, target), detail::PacketType::eager_tag, tag, data,
                          options);
  };
  if (try_briefly(engine_, short_way)) [[likely]]
    return Request(Status::ok);
  return send_any(engine_, target, tag, data, options);
}

[[gnu::flatten]] Request Worker::receive(const Match& match, const MutableBuffers& buffer,
                                         const Deadline& deadline) {
  Request request;
  const auto short_way = [&](Engine& engine) {
    detail::Operation* receive = try_post_receive(engine, match, buffer);
    if (receive == nullptr) return false;
    start_deadline(*receive, deadline);
    request = receive->handle();
    return true;
  };
  if (try_briefly(engine_, short_way)) [[likely]]
    return request;
  return receive_any(engine_, match, buffer, deadline);
}

Result<std::optional<Envelope>> Worker::probe(const Match& match) {
  using Return = Result<std::optional<Envelope>>;
  return change<Return>(engine_, [&](Engine& engine) -> Return {
    const Result<Message*> message = detail::probe(engine, match, false);
    if (!message) return message.error();
    if (message.value() == nullptr) return std::optional<Envelope>();
    return std::optional(envelope_of(*message.value()));
  });
}

Result<std::optional<ClaimedMessage>> Worker::claim(const Match& match) {
  using Return = Result<std::optional<ClaimedMessage>>;
  return change<Return>(engine_, [&](Engine& engine) -> Return {
    const Result<Message*> found = detail::probe(engine, match, true);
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
      engine_, [&](Engine& engine) { return post_receive(engine, claim, buffer, deadline); });
}

Status Worker::discard(Claim claim) {
  return change<Status>(engine_, [&](Engine& engine) {
    Message* message = find_claimed(engine, claim);
    if (message == nullptr) return Status::invalid_argument;
    discard_message(*message);
    return Status::ok;
  });
}

Status Worker::on_active(HandlerId id, ActiveHandler handler) {
  return change<Status>(engine_, [&](Engine& engine) {
    auto previous = engine.active_handlers.replace(id, std::move(handler));
    if (engine.delivery != nullptr) engine.retire(std::move(previous));
    return Status::ok;
  });
}

[[gnu::flatten]] Request Worker::send_active(Target target, HandlerId id,
                                             const ConstBuffers& header, const ConstBuffers& data,
                                             const SendOptions& options) {
  const auto short_way = [&](Engine& engine) {
    return try_send_short(find_connection(engine, target), detail::PacketType::eager_active, id,
                          data, options);
  };
  if (detail::is_one_piece(header, 0) && try_briefly(engine_, short_way)) [[likely]]
    return Request(Status::ok);
  return send_any_active(engine_, target, id, header, data, options);
}

Result<Claim> Worker::keep(const ActiveMessage& message) {
  return change<Result<Claim>>(engine_,
                               [&](Engine& engine) { return detail::keep(engine, message); });
}

Result<ConstBytes> Worker::payload(Claim claim) {
  return inspect<Result<ConstBytes>>(engine_, [&](Engine& engine) -> Result<ConstBytes> {
    const Message* message = find_claimed(engine, claim);
    if (message == nullptr) return Error{Status::invalid_argument, "that is no open claim"};
    if (message->is_offer()) {
      return Error{Status::invalid_argument, "that payload is still with its sender; receive it"};
    }
    return ConstBytes(message->payload.bytes());
  });
}

[[gnu::flatten]] Completion Worker::test(Request request) {
  if (!is_plain(engine_)) [[unlikely]]
    return test_any(engine_, request);
  return engine_->requests.test(request);
}

Status Worker::on_complete(Request request, CompletionHandler handler) {
  return change<Status>(engine_, [&](Engine& engine) {
    return engine.requests.on_complete(request, std::move(handler));
  });
}

Status Worker::cancel(Request request) {
  return change<Status>(engine_, [&](Engine& engine) { return detail::cancel(engine, request); });
}

}  // namespace keel
