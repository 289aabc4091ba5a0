// Finds the endpoint of a caller's target, and creates and connects it if there is none.
#pragma once

#include <new>
#include <string_view>

#include "core/api/worker_impl.hpp"
#include "core/endpoint/lifecycle.hpp"

namespace keel::detail {

/// A new endpoint that is connecting; null if the worker has 2^24 already.
EndpointImpl* create_endpoint(WorkerImpl& worker);
/// Makes it the endpoint that the address table returns for that worker.
void attach_endpoint(EndpointImpl& endpoint, const Token& incarnation);

/// Runs `prepare` for an endpoint that the user does not know yet. If that runs out of memory, the
/// endpoint is released before the exception goes on.
template <class Prepare>
void prepare_or_release(EndpointImpl& endpoint, Prepare prepare) {
  try {
    prepare();
  } catch (const std::bad_alloc&) {
    endpoint.hold = Hold::released;
    end_endpoint(endpoint, {Status::aborted, "there was no memory to set it up"});
    throw;
  }
}

Result<Peer> insert_address(WorkerImpl& worker, ConstBytes address);
Result<Endpoint> connect_address(WorkerImpl& worker, ConstBytes address,
                                 const ConnectOptions& options);
Result<Endpoint> connect_listener(WorkerImpl& worker, std::string_view host_port,
                                  const ConnectOptions& options);
EndpointImpl* connect_peer(WorkerImpl& worker, const AddressTable::Entry& entry);

/// The endpoint of `target` if it has one; never connects.
[[nodiscard]] inline EndpointImpl* find_endpoint(WorkerImpl& worker, Target target) {
  if (target.peer() == Peer::none) return worker.endpoints.find(target.endpoint());
  const AddressTable::Entry* entry = worker.address_table.find(target.peer());
  EndpointImpl* current = entry == nullptr ? nullptr : entry->remote->current;
  return current != nullptr && current->hold != Hold::released ? current : nullptr;
}

/// The endpoint of `target`, connecting a peer that has none. If null, ask `why_unresolved`.
[[nodiscard]] inline EndpointImpl* resolve(WorkerImpl& worker, Target target) {
  if (EndpointImpl* endpoint = find_endpoint(worker, target)) [[likely]]
    return endpoint;
  const AddressTable::Entry* entry = worker.address_table.find(target.peer());
  return entry == nullptr ? nullptr : connect_peer(worker, *entry);
}

[[nodiscard]] Status why_unresolved(const WorkerImpl& worker, Target target);
[[nodiscard]] Error explain_unresolved(const WorkerImpl& worker, Target target);

}  // namespace keel::detail
