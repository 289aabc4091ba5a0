// The public worker: byte streams.
#include "core/api/call.hpp"
#include "keel/worker.hpp"

namespace keel {
namespace {

template <class Impl, class Count>
Result<std::size_t> count_unread(Impl& impl, Target target, Count count) {
  using Return = Result<std::size_t>;
  return detail::with_lock<Return>(impl, [&](detail::WorkerImpl& worker) -> Return {
    detail::EndpointImpl* endpoint = worker.wireup.find(target);
    if (endpoint == nullptr && !worker.wireup.is_in_table(target))
      return worker.wireup.explain_unresolved(target);
    if (endpoint == nullptr || !endpoint->protocols().streams) return std::size_t{0};
    return count(endpoint->protocols().streams->receiver);
  });
}

}  // namespace

[[gnu::flatten]] Request Worker::send_stream(Target target, const ConstBuffers& data,
                                             const StreamOptions& options) {
  const auto describe = detail::traced_as("send_stream", &data, options.stream);
  return post(impl_, target, describe, [&](detail::EndpointImpl& endpoint) {
    return endpoint.protocols().use_streams().sender.post(data, options);
  });
}

[[gnu::flatten]] Request Worker::receive_stream(Target target, const MutableBuffers& buffer,
                                                const StreamOptions& options) {
  const auto describe = detail::traced_as("receive_stream", &buffer, options.stream);
  return post(impl_, target, describe, [&](detail::EndpointImpl& endpoint) {
    return endpoint.protocols().use_streams().receiver.post(buffer, options);
  });
}

Result<std::size_t> Worker::stream_bytes(Target target, StreamNumber stream) {
  return count_unread(impl_, target,
                      [&](const auto& receiver) { return receiver.unread_bytes(stream); });
}

Result<std::size_t> Worker::stream_packet_bytes(Target target, StreamNumber stream) {
  return count_unread(impl_, target,
                      [&](const auto& receiver) { return receiver.oldest_packet_bytes(stream); });
}

Status Worker::on_stream(StreamHandler handler) {
  return detail::with_lock_and_wake<Status>(impl_, [&](detail::WorkerImpl& worker) {
    worker.shared.stream_handler =
        handler ? std::make_shared<StreamHandler>(std::move(handler)) : nullptr;
    return Status::ok;
  });
}

}  // namespace keel
