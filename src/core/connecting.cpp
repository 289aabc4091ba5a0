// Starts connections: to an address, to a listener, and to the worker itself.
#include "core/connecting.hpp"

#include "base/error.hpp"
#include "core/dialer.hpp"
#include "core/lifecycle.hpp"
#include "core/narration.hpp"
#include "core/peer_failure.hpp"
#include "core/watchdog.hpp"

namespace keel::detail {
namespace {

Error too_many_endpoints() {
  return make_error(Status::limit_reached, "the worker has 2^24 endpoints already; close some");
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

// `later` is a second address of the same worker, if the caller has given one.
Connection* dial(Engine& engine, const UnpackedAddress& address, ConstBytes later = {}) {
  const Token& incarnation = address.identity.incarnation;
  Connection* connection = create_connection(engine);
  if (connection == nullptr) return nullptr;
  prepare_or_release(*connection, [&] {
    connection->remote_name = worker_name(incarnation);
    connection->dialer = std::make_unique<Dialer>(*connection);
    connection->dialer->add_routes(address);
    if (!later.empty()) connection->dialer->add_routes(unpack_address(later).value());
    attach_connection(*connection, incarnation);
  });
  connection->dialer->dial_worker();
  return connection;
}

// An endpoint that is connecting may be trying addresses that its peer no longer has.
void offer_routes(Engine& engine, const UnpackedAddress& address) noexcept {
  Remote* remote = engine.directory.find(address.identity.incarnation);
  if (remote == nullptr || remote->dialing.empty()) return;
  engine.driver.rouse();
  // The oldest dials now, and the newest takes the caller's sends.
  remote->dialing.back().try_also(address);
  if (!remote->dialing.empty()) remote->dialing.front().try_also(address);
}

}  // namespace

Connection* create_connection(Engine& engine) {
  Connection* connection = engine.connections.create(engine, ++engine.last_epoch);
  if (connection == nullptr) return nullptr;
  engine.budgets.open(connection->account);
  start_watchdog(engine);
  return connection;
}

void attach_connection(Connection& connection, const Token& incarnation) {
  Engine& engine = connection.engine;
  Connection* previous = engine.directory.current(incarnation);
  engine.directory.attach(connection, incarnation);
  if (previous == nullptr || !previous->has_ended()) return;
  pass_failure_on(*previous);
  engine.schedule(*previous);  // the table may have been all that kept it
}

Result<Peer> insert_address(Engine& engine, ConstBytes address) {
  const Result<UnpackedAddress> unpacked = unpack_address(address);
  if (!unpacked) return unpacked.error();
  Result<Peer> peer = engine.directory.insert(unpacked->identity.incarnation, address);
  if (peer) offer_routes(engine, unpacked.value());
  return peer;
}

Result<Endpoint> connect_address(Engine& engine, ConstBytes address,
                                 const ConnectOptions& options) {
  const Result<UnpackedAddress> unpacked = unpack_address(address);
  if (!unpacked) return unpacked.error();
  engine.directory.note_address(unpacked->identity.incarnation, address);
  offer_routes(engine, unpacked.value());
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
  std::optional<Error> error;
  prepare_or_release(*connection, [&] {
    connection->remote_name = host_port;
    connection->dialer = std::make_unique<Dialer>(*connection);
    error = connection->dialer->dial_listener(host_port, options);
  });
  if (error) {
    connection->hold = Hold::released;
    end_connection(*connection, {Status::aborted, error->message});
    return std::move(*error);
  }
  connection->hold = Hold::held;
  start_connect_deadline(*connection, options.deadline);
  return connection->id;
}

Connection* connect_peer(Engine& engine, const Directory::Entry& entry) {
  // Both were checked when the caller gave them.
  return dial(engine, unpack_address(entry.address()).value(), entry.latest_address());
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
