// Starts connections: to an address, to a listener, and to the worker itself.
#include "core/connecting.hpp"

#include "base/error.hpp"
#include "core/dialer.hpp"
#include "core/lifecycle.hpp"
#include "core/narration.hpp"
#include "core/watchdog.hpp"
#include "transports/self/lane.hpp"

namespace keel::detail {
namespace {

Error too_many_endpoints() {
  return {Status::limit_reached, "the worker has 2^24 endpoints already; close some"};
}

void start_connect_deadline(Connection& connection, const Deadline& deadline) {
  if (!Link::is_connecting(connection.state) || deadline.at >= connection.connect_by) return;
  connection.connect_by = deadline.at;
  connection.connect_deadline.start(
      connection.engine.platform.timers(), deadline.at, &connection, [](void* owner) {
        end_connection(*static_cast<Connection*>(owner),
                       {Status::timed_out, "it had not connected by its deadline"});
      });
}

void connect_self(Connection& connection) {
  auto lane = std::make_unique<SelfLane>([&connection] { connection.engine.schedule(connection); });
  connection.self_lane = lane.get();
  connection.peer_incarnation = connection.engine.identity.incarnation;
  connection.transport_reason = "the peer is this worker";
  open_connection(connection, std::move(lane), connection.epoch, connection.account.share());
}

Connection* dial(Engine& engine, const UnpackedAddress& address) {
  const Token& incarnation = address.identity.incarnation;
  Connection* connection = create_connection(engine);
  if (connection == nullptr) return nullptr;
  attach_connection(*connection, incarnation, true);
  if (incarnation == engine.identity.incarnation) {
    connect_self(*connection);
  } else {
    connection->remote_name = worker_name(incarnation);
    connection->dialer = std::make_unique<Dialer>(*connection);
    connection->dialer->dial_address(address);
  }
  return connection;
}

}  // namespace

Connection* create_connection(Engine& engine) {
  Connection* connection = engine.connections.create(engine, ++engine.last_epoch);
  if (connection == nullptr) return nullptr;
  engine.budgets.open(connection->account);
  start_watchdog(engine);
  return connection;
}

void attach_connection(Connection& connection, const Token& incarnation, bool is_current) {
  Engine& engine = connection.engine;
  Connection* previous = engine.directory.current(incarnation);
  engine.directory.attach(connection, incarnation, is_current);
  // The table may have been all that kept it.
  if (is_current && previous != nullptr && previous->has_ended()) engine.schedule(*previous);
}

Result<Endpoint> connect_address(Engine& engine, ConstBytes address,
                                 const ConnectOptions& options) {
  const Result<UnpackedAddress> unpacked = unpack_address(address);
  if (!unpacked) return unpacked.error();
  Connection* connection = engine.directory.current(unpacked->identity.incarnation);
  if (connection == nullptr || !Link::takes_sends(connection->state)) {
    connection = dial(engine, unpacked.value());
  } else {
    connection->is_shared = true;
  }
  if (connection == nullptr) return too_many_endpoints();
  connection->hold = Hold::held;
  start_connect_deadline(*connection, options.deadline);
  return connection->id;
}

Result<Endpoint> connect_listener(Engine& engine, std::string_view host_port,
                                  const ConnectOptions& options) {
  if (options.greeting.size() > max_greeting_bytes ||
      !checked_size(ConstBuffers(options.greeting))) {
    return make_error(Status::invalid_argument, "a greeting is up to {} bytes of valid memory",
                      max_greeting_bytes);
  }
  Connection* connection = create_connection(engine);
  if (connection == nullptr) return too_many_endpoints();
  connection->remote_name = host_port;
  connection->dialer = std::make_unique<Dialer>(*connection);
  if (auto error = connection->dialer->dial_listener(host_port, options)) {
    connection->hold = Hold::released;
    end_connection(*connection, {Status::aborted, error->message});
    return *error;
  }
  connection->hold = Hold::held;
  start_connect_deadline(*connection, options.deadline);
  return connection->id;
}

Connection* connect_peer(Engine& engine, const Directory::Entry& entry) {
  return dial(engine, unpack_address(entry.address()).value());  // checked when it was inserted
}

Status why_unresolved(const Engine& engine, Target target) {
  if (engine.directory.find(target.peer()) != nullptr) return Status::limit_reached;
  return engine.connections.is_stale(target.endpoint()) ? Status::closed : Status::invalid_argument;
}

Error explain_unresolved(const Engine& engine, Target target) {
  const Status status = why_unresolved(engine, target);
  if (status == Status::limit_reached) return too_many_endpoints();
  if (status == Status::closed) return {status, "that endpoint has ended and been released"};
  return {status, "that is no endpoint of this worker, and no peer in its address table"};
}

}  // namespace keel::detail
