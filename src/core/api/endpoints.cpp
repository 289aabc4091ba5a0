// The public worker: connections, listeners and the address table.
#include "core/api/call.hpp"
#include "core/endpoint/lifecycle.hpp"
#include "core/wireup/acceptor.hpp"
#include "core/wireup/connect.hpp"
#include "keel/worker.hpp"

namespace keel {

using detail::change;
using detail::EndpointImpl;
using detail::inspect;
using detail::WorkerImpl;

Result<Address> Worker::address() {
  return change<Result<Address>>(impl_,
                                 [](WorkerImpl& worker) { return worker.acceptor->address(); });
}

Result<Address> Worker::short_address() {
  return change<Result<Address>>(
      impl_, [](WorkerImpl& worker) { return worker.acceptor->short_address(); });
}

Status check_address(ConstBytes address) {
  Status status = Status::ok;
  const auto check = [&] { status = detail::unpack_address(address).status(); };
  return detail::try_allocating(check) ? status : Status::limit_reached;
}

Result<Endpoint> Worker::connect(ConstBytes address, const ConnectOptions& options) {
  return change<Result<Endpoint>>(
      impl_, [&](WorkerImpl& worker) { return connect_address(worker, address, options); });
}

Result<Endpoint> Worker::connect(std::string_view host_port, const ConnectOptions& options) {
  return change<Result<Endpoint>>(
      impl_, [&](WorkerImpl& worker) { return connect_listener(worker, host_port, options); });
}

Request Worker::connected(Target target, const Deadline& deadline) {
  return post(impl_, target,
              [&](EndpointImpl& endpoint) { return post_connected(endpoint, deadline); });
}

Result<Listener> Worker::listen(std::string_view host_port, AcceptHandler handler,
                                const ListenOptions& options) {
  return change<Result<Listener>>(impl_, [&](WorkerImpl& worker) {
    return worker.acceptor->listen(host_port, std::move(handler), options);
  });
}

Result<std::uint16_t> Worker::port(Listener listener) {
  return inspect<Result<std::uint16_t>>(
      impl_, [&](WorkerImpl& worker) { return worker.acceptor->port(listener); });
}

Status Worker::close(Listener listener) {
  return change<Status>(impl_,
                        [&](WorkerImpl& worker) { return worker.acceptor->close(listener); });
}

Request Worker::close(Target target, const CloseOptions& options) {
  return change<Request>(impl_, [&](WorkerImpl& worker) {
    EndpointImpl* endpoint = find_endpoint(worker, target);
    if (endpoint == nullptr) {
      const bool is_unconnected_peer = worker.address_table.find(target.peer()) != nullptr;
      return Request(is_unconnected_peer ? Status::ok : why_unresolved(worker, target));
    }
    return post_close(*endpoint, options);
  });
}

Status Worker::on_disconnect(DisconnectHandler handler) {
  return change<Status>(impl_, [&](WorkerImpl& worker) {
    worker.disconnect_handler =
        handler ? std::make_shared<DisconnectHandler>(std::move(handler)) : nullptr;
    return Status::ok;
  });
}

Result<EndpointInfo> Worker::info(Target target) {
  return inspect<Result<EndpointInfo>>(impl_, [&](WorkerImpl& worker) -> Result<EndpointInfo> {
    const EndpointImpl* endpoint = find_endpoint(worker, target);
    if (endpoint == nullptr && worker.address_table.find(target.peer()) != nullptr) {
      return EndpointInfo{.peer = target.peer(), .state = EndpointState::unconnected};
    }
    if (endpoint == nullptr) return explain_unresolved(worker, target);
    if (endpoint->has_ended() && endpoint->hold == detail::Hold::released) {
      return Error{Status::closed, "that endpoint has ended and been released"};
    }
    return describe(*endpoint);
  });
}

Result<Peer> Worker::insert(ConstBytes address) {
  return inspect<Result<Peer>>(impl_,
                               [&](WorkerImpl& worker) { return insert_address(worker, address); });
}

Status Worker::remove(Peer peer) {
  return change<Status>(impl_, [&](WorkerImpl& worker) {
    const auto* entry = worker.address_table.find(peer);
    if (entry == nullptr) return Status::invalid_argument;
    EndpointImpl* endpoint = entry->remote->current;
    worker.address_table.remove(peer);
    if (endpoint == nullptr || !endpoint->has_ended()) return Status::ok;
    // The table may have been all that kept it. Inside a handler it may be on the call stack.
    if (worker.loop.is_driving()) {
      worker.schedule(*endpoint);
    } else {
      free_if_unused(*endpoint);
    }
    return Status::ok;
  });
}

Result<Address> Worker::lookup(Peer peer) {
  return inspect<Result<Address>>(impl_, [&](WorkerImpl& worker) -> Result<Address> {
    const auto* entry = worker.address_table.find(peer);
    if (entry == nullptr) return explain_unresolved(worker, peer);
    return entry->address();
  });
}

}  // namespace keel
