// Finds the endpoint that a caller means, and makes it if need be.
#pragma once

#include <new>
#include <string_view>

#include "core/engine.hpp"
#include "core/lifecycle.hpp"

namespace keel::detail {

/// A new endpoint that is connecting; null if the worker has 2^24 already.
Connection* create_connection(Engine& engine);
/// Makes it the current endpoint with that worker. The one before steps back.
void attach_connection(Connection& connection, const Token& incarnation);

/// Runs `prepare` for an endpoint of which nobody has been told. If that runs out of memory, the
/// endpoint is released before the exception goes on.
template <class Prepare>
void prepare_or_release(Connection& connection, Prepare prepare) {
  try {
    prepare();
  } catch (const std::bad_alloc&) {
    connection.hold = Hold::released;
    end_connection(connection, {Status::aborted, "there was no memory to set it up"});
    throw;
  }
}

Result<Peer> insert_address(Engine& engine, ConstBytes address);
Result<Endpoint> connect_address(Engine& engine, ConstBytes address, const ConnectOptions& options);
Result<Endpoint> connect_listener(Engine& engine, std::string_view host_port,
                                  const ConnectOptions& options);
Connection* connect_peer(Engine& engine, const Directory::Entry& entry);

/// The endpoint of `target` if it has one; never connects.
[[nodiscard]] inline Connection* find_connection(Engine& engine, Target target) {
  if (target.peer() == Peer::none) return engine.connections.find(target.endpoint());
  const Directory::Entry* entry = engine.directory.find(target.peer());
  Connection* current = entry == nullptr ? nullptr : entry->remote->current;
  return current != nullptr && current->hold != Hold::released ? current : nullptr;
}

/// The endpoint of `target`, connecting a peer that has none. If null, ask `why_unresolved`.
[[nodiscard]] inline Connection* resolve(Engine& engine, Target target) {
  if (Connection* connection = find_connection(engine, target)) [[likely]]
    return connection;
  const Directory::Entry* entry = engine.directory.find(target.peer());
  return entry == nullptr ? nullptr : connect_peer(engine, *entry);
}

[[nodiscard]] Status why_unresolved(const Engine& engine, Target target);
[[nodiscard]] Error explain_unresolved(const Engine& engine, Target target);

}  // namespace keel::detail
