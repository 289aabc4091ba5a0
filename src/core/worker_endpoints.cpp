// The public worker: connections, listeners and the address table.
#include "core/admission.hpp"
#include "core/call.hpp"
#include "core/connecting.hpp"
#include "core/lifecycle.hpp"
#include "keel/worker.hpp"

namespace keel {

using detail::change;
using detail::Connection;
using detail::Engine;
using detail::inspect;

Result<Address> Worker::address() {
  return change<Result<Address>>(engine_,
                                 [](Engine& engine) { return engine.admission->address(); });
}

Result<Address> Worker::short_address() {
  return change<Result<Address>>(engine_,
                                 [](Engine& engine) { return engine.admission->short_address(); });
}

Status check_address(ConstBytes address) {
  Status status = Status::ok;
  const auto check = [&] { status = detail::unpack_address(address).status(); };
  return detail::try_allocating(check) ? status : Status::limit_reached;
}

Result<Endpoint> Worker::connect(ConstBytes address, const ConnectOptions& options) {
  return change<Result<Endpoint>>(
      engine_, [&](Engine& engine) { return connect_address(engine, address, options); });
}

Result<Endpoint> Worker::connect(std::string_view host_port, const ConnectOptions& options) {
  return change<Result<Endpoint>>(
      engine_, [&](Engine& engine) { return connect_listener(engine, host_port, options); });
}

Request Worker::connected(Target target, const Deadline& deadline) {
  return post(engine_, target,
              [&](Connection& connection) { return post_connected(connection, deadline); });
}

Result<Listener> Worker::listen(std::string_view host_port, AcceptHandler handler,
                                const ListenOptions& options) {
  return change<Result<Listener>>(engine_, [&](Engine& engine) {
    return engine.admission->listen(host_port, std::move(handler), options);
  });
}

Result<std::uint16_t> Worker::port(Listener listener) {
  return inspect<Result<std::uint16_t>>(
      engine_, [&](Engine& engine) { return engine.admission->port(listener); });
}

Status Worker::close(Listener listener) {
  return change<Status>(engine_, [&](Engine& engine) { return engine.admission->close(listener); });
}

Request Worker::close(Target target, const CloseOptions& options) {
  return change<Request>(engine_, [&](Engine& engine) {
    Connection* connection = find_connection(engine, target);
    if (connection == nullptr) {
      const bool is_unconnected_peer = engine.directory.find(target.peer()) != nullptr;
      return Request(is_unconnected_peer ? Status::ok : why_unresolved(engine, target));
    }
    return post_close(*connection, options);
  });
}

Status Worker::on_disconnect(DisconnectHandler handler) {
  return change<Status>(engine_, [&](Engine& engine) {
    engine.disconnect_handler =
        handler ? std::make_shared<DisconnectHandler>(std::move(handler)) : nullptr;
    return Status::ok;
  });
}

Result<EndpointInfo> Worker::info(Target target) {
  return inspect<Result<EndpointInfo>>(engine_, [&](Engine& engine) -> Result<EndpointInfo> {
    const Connection* connection = find_connection(engine, target);
    if (connection == nullptr && engine.directory.find(target.peer()) != nullptr) {
      return EndpointInfo{.peer = target.peer(), .state = EndpointState::unconnected};
    }
    if (connection == nullptr) return explain_unresolved(engine, target);
    if (connection->has_ended() && connection->hold == detail::Hold::released) {
      return Error{Status::closed, "that endpoint has ended and been released"};
    }
    return describe(*connection);
  });
}

Result<Peer> Worker::insert(ConstBytes address) {
  return inspect<Result<Peer>>(engine_,
                               [&](Engine& engine) { return insert_address(engine, address); });
}

Status Worker::remove(Peer peer) {
  return change<Status>(engine_, [&](Engine& engine) {
    const auto* entry = engine.directory.find(peer);
    if (entry == nullptr) return Status::invalid_argument;
    Connection* connection = entry->remote->current;
    engine.directory.remove(peer);
    if (connection == nullptr || !connection->has_ended()) return Status::ok;
    // The table may have been all that kept it. Inside a handler it may be on the call stack.
    if (engine.driver.is_driving()) {
      engine.schedule(*connection);
    } else {
      free_if_unused(*connection);
    }
    return Status::ok;
  });
}

Result<Address> Worker::lookup(Peer peer) {
  return inspect<Result<Address>>(engine_, [&](Engine& engine) -> Result<Address> {
    const auto* entry = engine.directory.find(peer);
    if (entry == nullptr) return explain_unresolved(engine, peer);
    return entry->address();
  });
}

}  // namespace keel
