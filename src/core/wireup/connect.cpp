// Starts connections: to an address, to a listener, and to the worker itself.
#include "core/wireup/connect.hpp"

#include "base/error.hpp"
#include "core/diag/log.hpp"
#include "core/endpoint/lifecycle.hpp"
#include "core/endpoint/peer_failure.hpp"
#include "core/progress/keepalive.hpp"
#include "core/wireup/connector.hpp"

namespace keel::detail {
namespace {

Error too_many_endpoints() {
  return make_error(Status::limit_reached, "the worker has 2^24 endpoints already; close some");
}

void start_connect_deadline(EndpointImpl& endpoint, const Deadline& deadline) {
  if (!Link::is_connecting(endpoint.state) || deadline.at >= endpoint.connect_by) return;
  endpoint.connect_by = deadline.at;
  endpoint.connect_deadline.start(
      endpoint.worker.platform.timers(), deadline.at, &endpoint, [](void* owner) {
        end_endpoint(*static_cast<EndpointImpl*>(owner),
                     {Status::timed_out, "it had not connected by its deadline"});
      });
}

// `later` is a second address of the same worker, if the caller has given one.
EndpointImpl* dial(WorkerImpl& worker, const UnpackedAddress& address, ConstBytes later = {}) {
  const Token& incarnation = address.identity.incarnation;
  EndpointImpl* endpoint = create_endpoint(worker);
  if (endpoint == nullptr) return nullptr;
  prepare_or_release(*endpoint, [&] {
    endpoint->remote_name = worker_name(incarnation);
    endpoint->connector = std::make_unique<Connector>(*endpoint);
    endpoint->connector->add_routes(address);
    if (!later.empty()) endpoint->connector->add_routes(unpack_address(later).value());
    attach_endpoint(*endpoint, incarnation);
  });
  endpoint->connector->dial_worker();
  return endpoint;
}

// An endpoint that is connecting may be trying addresses that its peer no longer has.
void offer_routes(WorkerImpl& worker, const UnpackedAddress& address) noexcept {
  RemoteWorker* remote = worker.address_table.find(address.identity.incarnation);
  if (remote == nullptr || remote->connecting.empty()) return;
  worker.loop.rouse();
  // The oldest dials now, and the newest takes the caller's sends.
  remote->connecting.back().try_also(address);
  if (!remote->connecting.empty()) remote->connecting.front().try_also(address);
}

}  // namespace

EndpointImpl* create_endpoint(WorkerImpl& worker) {
  EndpointImpl* endpoint = worker.endpoints.create(worker, ++worker.last_epoch);
  if (endpoint == nullptr) return nullptr;
  worker.budgets.open(endpoint->account);
  start_keepalive(worker);
  return endpoint;
}

void attach_endpoint(EndpointImpl& endpoint, const Token& incarnation) {
  WorkerImpl& worker = endpoint.worker;
  EndpointImpl* previous = worker.address_table.current(incarnation);
  worker.address_table.attach(endpoint, incarnation);
  if (previous == nullptr || !previous->has_ended()) return;
  pass_failure_on(*previous);
  worker.schedule(*previous);  // the table may have been all that kept it
}

Result<Peer> insert_address(WorkerImpl& worker, ConstBytes address) {
  const Result<UnpackedAddress> unpacked = unpack_address(address);
  if (!unpacked) return unpacked.error();
  Result<Peer> peer = worker.address_table.insert(unpacked->identity.incarnation, address);
  if (peer) offer_routes(worker, unpacked.value());
  return peer;
}

Result<Endpoint> connect_address(WorkerImpl& worker, ConstBytes address,
                                 const ConnectOptions& options) {
  const Result<UnpackedAddress> unpacked = unpack_address(address);
  if (!unpacked) return unpacked.error();
  worker.address_table.note_address(unpacked->identity.incarnation, address);
  offer_routes(worker, unpacked.value());
  EndpointImpl* endpoint = worker.address_table.current(unpacked->identity.incarnation);
  if (endpoint == nullptr || !Link::takes_sends(endpoint->state)) {
    endpoint = dial(worker, unpacked.value());
  } else {
    endpoint->is_shared = true;
  }
  if (endpoint == nullptr) return too_many_endpoints();
  endpoint->hold = Hold::held;
  start_connect_deadline(*endpoint, options.deadline);
  return endpoint->id;
}

Result<Endpoint> connect_listener(WorkerImpl& worker, std::string_view host_port,
                                  const ConnectOptions& options) {
  if (options.greeting.size() > max_greeting_bytes ||
      !checked_size(ConstBuffers(options.greeting))) {
    return make_error(Status::invalid_argument, "a greeting is up to {} bytes of valid memory",
                      max_greeting_bytes);
  }
  EndpointImpl* endpoint = create_endpoint(worker);
  if (endpoint == nullptr) return too_many_endpoints();
  std::optional<Error> error;
  prepare_or_release(*endpoint, [&] {
    endpoint->remote_name = host_port;
    endpoint->connector = std::make_unique<Connector>(*endpoint);
    error = endpoint->connector->dial_listener(host_port, options);
  });
  if (error) {
    endpoint->hold = Hold::released;
    end_endpoint(*endpoint, {Status::aborted, error->message});
    return std::move(*error);
  }
  endpoint->hold = Hold::held;
  start_connect_deadline(*endpoint, options.deadline);
  return endpoint->id;
}

EndpointImpl* connect_peer(WorkerImpl& worker, const AddressTable::Entry& entry) {
  // Both were checked when the caller gave them.
  return dial(worker, unpack_address(entry.address()).value(), entry.latest_address());
}

Status why_unresolved(const WorkerImpl& worker, Target target) {
  if (worker.address_table.find(target.peer()) != nullptr) return Status::limit_reached;
  return worker.endpoints.is_stale(target.endpoint()) ? Status::closed : Status::invalid_argument;
}

Error explain_unresolved(const WorkerImpl& worker, Target target) {
  const Status status = why_unresolved(worker, target);
  if (status == Status::limit_reached) return too_many_endpoints();
  if (status == Status::closed) return {status, "that endpoint has ended and been released"};
  return {status, "that is no endpoint of this worker, and no peer in its address table"};
}

}  // namespace keel::detail
