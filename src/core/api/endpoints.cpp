// The public worker: connections, listeners and the address table.
#include "core/api/call.hpp"
#include "core/wireup/acceptor.hpp"
#include "keel/worker.hpp"

namespace keel {

using detail::EndpointImpl;
using detail::with_lock;
using detail::with_lock_and_wake;
using detail::WorkerImpl;

Result<Address> Worker::address() {
  return with_lock_and_wake<Result<Address>>(
      impl_, [](WorkerImpl& worker) { return worker.wireup.acceptor->address(); });
}

Result<Address> Worker::short_address() {
  return with_lock_and_wake<Result<Address>>(
      impl_, [](WorkerImpl& worker) { return worker.wireup.acceptor->short_address(); });
}

Status check_address(ConstBytes address) {
  Status status = Status::ok;
  const auto check = [&] { status = detail::unpack_address(address).status(); };
  return try_allocating(check) ? status : Status::limit_reached;
}

Result<Endpoint> Worker::connect(ConstBytes address, const ConnectOptions& options) {
  return with_lock_and_wake<Result<Endpoint>>(
      impl_, [&](WorkerImpl& worker) { return worker.wireup.connect(address, options); });
}

Result<Endpoint> Worker::connect(std::string_view host_port, const ConnectOptions& options) {
  return with_lock_and_wake<Result<Endpoint>>(
      impl_, [&](WorkerImpl& worker) { return worker.wireup.connect(host_port, options); });
}

Request Worker::connected(Target target, const Deadline& deadline) {
  return post(impl_, target, detail::traced_as("connect"),
              [&](EndpointImpl& endpoint) { return endpoint.post_connected(deadline); });
}

Result<Listener> Worker::listen(std::string_view host_port, AcceptHandler handler,
                                const ListenOptions& options) {
  return with_lock_and_wake<Result<Listener>>(impl_, [&](WorkerImpl& worker) {
    return worker.wireup.acceptor->listen(host_port, std::move(handler), options);
  });
}

Result<std::uint16_t> Worker::port(Listener listener) {
  return with_lock<Result<std::uint16_t>>(
      impl_, [&](WorkerImpl& worker) { return worker.wireup.acceptor->port(listener); });
}

Status Worker::close(Listener listener) {
  return with_lock_and_wake<Status>(
      impl_, [&](WorkerImpl& worker) { return worker.wireup.acceptor->close(listener); });
}

Result<Endpoint> Worker::accept(ConnectionRequest request, ConstBytes reply) {
  return with_lock_and_wake<Result<Endpoint>>(
      impl_, [&](WorkerImpl& worker) { return worker.wireup.acceptor->accept(request, reply); });
}

Status Worker::reject(ConnectionRequest request, std::string_view reason) {
  return with_lock_and_wake<Status>(
      impl_, [&](WorkerImpl& worker) { return worker.wireup.acceptor->reject(request, reason); });
}

Request Worker::close(Target target, const CloseOptions& options) {
  return post_on_worker(impl_, target, detail::traced_as("close"), [&](WorkerImpl& worker) {
    EndpointImpl* endpoint = worker.wireup.find(target);
    if (endpoint == nullptr) {
      const bool is_unconnected_peer = worker.wireup.is_in_table(target);
      return Request(is_unconnected_peer ? Status::ok : worker.wireup.why_unresolved(target));
    }
    return endpoint->post_close(options);
  });
}

Status Worker::on_disconnect(DisconnectHandler handler) {
  return with_lock_and_wake<Status>(impl_, [&](WorkerImpl& worker) {
    worker.wireup.disconnect_handler =
        handler ? std::make_shared<DisconnectHandler>(std::move(handler)) : nullptr;
    return Status::ok;
  });
}

Result<EndpointInfo> Worker::info(Target target) {
  return with_lock<Result<EndpointInfo>>(impl_, [&](WorkerImpl& worker) -> Result<EndpointInfo> {
    const EndpointImpl* endpoint = worker.wireup.find(target);
    if (endpoint == nullptr && worker.wireup.is_in_table(target)) {
      return EndpointInfo{.peer = target.peer(), .state = EndpointState::unconnected};
    }
    if (endpoint == nullptr) return worker.wireup.explain_unresolved(target);
    if (endpoint->has_ended() && endpoint->is_released()) {
      return Error{Status::closed, "that endpoint has ended and been released"};
    }
    return endpoint->info();
  });
}

Result<Peer> Worker::insert(ConstBytes address) {
  return with_lock<Result<Peer>>(impl_,
                                 [&](WorkerImpl& worker) { return worker.wireup.insert(address); });
}

Status Worker::remove(Peer peer) {
  return with_lock_and_wake<Status>(impl_,
                                    [&](WorkerImpl& worker) { return worker.wireup.remove(peer); });
}

Result<Address> Worker::lookup(Peer peer) {
  return with_lock<Result<Address>>(impl_, [&](WorkerImpl& worker) -> Result<Address> {
    const auto* entry = worker.wireup.address_table.find(peer);
    if (entry == nullptr) return worker.wireup.explain_unresolved(peer);
    return entry->address();
  });
}

}  // namespace keel
