// The calls that make and describe endpoints.
#include <cstdio>
#include <cstring>

#include "ucp/calls.hpp"
#include "ucp/packed.hpp"
#include "ucp/sockets.hpp"

namespace keel::ucp {
namespace {

Code connect_to_worker(UcpWorker& worker, const EndpointParams& params, Handle& result) {
  const std::optional<Unpacked> address = unpack(PackedHead::address_magic, params.address);
  if (!address) {
    return refuse(params.address == nullptr ? Code::invalid_param : Code::unreachable,
                  "that is no address of a worker on Keel; if the peer runs UCX itself, start it "
                  "with keel-run too");
  }
  if (worker.allows_only_self && address->value != worker.uid)
    return refuse(Code::unreachable, "UCX_TLS allows a worker to reach only itself");
  const unsigned flags = field_or(params, EndpointParams::has_flags, &EndpointParams::flags);
  if ((flags & EndpointParams::no_loopback) != 0 && address->value == worker.uid)
    return refuse_unsupported("UCP_EP_PARAMS_FLAGS_NO_LOOPBACK with a worker's own address");
  const Result<Endpoint> id = worker.keel.connect(address->body);
  if (!id) return refuse(id.error());
  const Result<EndpointInfo> info = worker.keel.info(*id);
  if (info && info->state == EndpointState::failed) {
    worker.connections.fail(*id, Code::unreachable);
    return refuse(info->error);
  }
  result = worker.connections.open(*id, params, nullptr).handle();
  return Code::ok;
}

// A listener of UCX's own neither answers nor hangs up, just like one of Keel's whose program is
// busy. So the client can only say what may be wrong.
void warn_if_unanswered(Worker& keel, Endpoint id) noexcept {
  const TimePoint limit = keel.now() + std::chrono::seconds(5);
  keel.on_complete(keel.connected(id, {limit}), [&keel, limit](const Completion& outcome) {
    if (outcome.status != Status::timed_out || keel.now() < limit) return;
    log(LogLevel::warning,
        "ucp: a listener has not answered yet; if its program runs UCX itself, start that with "
        "keel-run too");
  });
}

Code connect_to_listener(UcpWorker& worker, const EndpointParams& params, Handle& result) {
  using enum EndpointParams::Field;
  const auto address =
      has(params, has_socket_address) ? read_address(params.socket_address) : std::nullopt;
  if (!address) return refuse(Code::invalid_param, "a client needs an IPv4 or IPv6 address");
  if (has(params, has_local_address)) return refuse_unsupported("a client's local socket address");
  const bool sends_id = (params.flags & EndpointParams::sends_client_id) != 0;
  const ErrorMode mode = field_or(params, has_error_mode, &EndpointParams::error_mode);
  const Greeting greeting{.client_id = sends_id ? worker.client_id : 0,
                          .handles_errors = mode == ErrorMode::none ? 0U : 1U,
                          .dialled = *address};
  auto ends = std::make_unique<SocketEnds>(SocketEnds{std::nullopt, *address});
  const Result<Endpoint> id = worker.keel.connect(
      host_port_of(*address), {.greeting = std::as_bytes(std::span(&greeting, 1))});
  if (!id) return refuse(id.error());
  result = worker.connections.open(*id, params, std::move(ends)).handle();
  warn_if_unanswered(worker.keel, *id);
  return Code::ok;
}

Code query_sockets(UcpEndpoint& endpoint, const EndpointInfo& info,
                   EndpointAttributes& attributes) {
  SocketEnds* ends = endpoint.socket_ends.get();
  if (ends != nullptr && !ends->local && info.reply.size() == sizeof(sockaddr_storage))
    std::memcpy(&ends->local.emplace(), info.reply.data(), info.reply.size());
  if (ends == nullptr || !ends->local) return Code::not_connected;
  if (has(attributes, EndpointAttributes::has_local_address))
    attributes.local_address = *ends->local;
  if (has(attributes, EndpointAttributes::has_remote_address))
    attributes.remote_address = ends->remote;
  return Code::ok;
}

Code query_transports(const EndpointInfo& info, TransportList& list) {
  if (list.entries == nullptr && list.count != 0) return refuse_handle("array of transports");
  list.count = std::min(list.count, info.transport.empty() ? 0U : 1U);
  const bool is_local = info.transport == "shm" || info.transport == "self";
  const TransportEntry entry{ucx_name_of(info.transport).data(), is_local ? "memory" : "network"};
  if (list.count != 0) std::memcpy(list.entries, &entry, std::min(list.entry_size, sizeof entry));
  return Code::ok;
}

}  // namespace

void UcpEndpoint::configure(const EndpointParams& params) noexcept {
  using enum EndpointParams::Field;
  error_mode = field_or(params, has_error_mode, &EndpointParams::error_mode, error_mode);
  error_handler =
      field_or(params, has_error_handler, &EndpointParams::error_handler, error_handler);
  user_data = field_or(params, has_user_data, &EndpointParams::user_data,
                       has(params, has_error_handler) ? error_handler.argument : user_data);
  error_handler.argument = user_data;  // UCX keeps the two in one place
  if (has(params, has_name) || name.front() == 0)
    name = name_or(field_or(params, has_name, &EndpointParams::name), handle());
}

KEEL_UCP Code ucp_ep_create(Handle handle, const EndpointParams* params, Handle* result) {
  using enum EndpointParams::Field;
  if (params == nullptr || result == nullptr) return refuse_handle("set of parameters");
  return with_worker<Code>(handle, [&](UcpWorker& worker) -> Code {
    if ((field_or(*params, has_flags, &EndpointParams::flags) & EndpointParams::client_server) != 0)
      return connect_to_listener(worker, *params, *result);
    if (has(*params, has_connection_request)) return accept(worker, *params, *result);
    if (has(*params, has_address)) return connect_to_worker(worker, *params, *result);
    return refuse(Code::invalid_param,
                  "an endpoint needs a worker's address, a listener's, or a connection request");
  });
}

KEEL_UCP StatusPointer ucp_ep_modify_nb(Handle handle, const EndpointParams* params) {
  using enum EndpointParams::Field;
  if (params == nullptr || has(*params, has_address | has_socket_address | has_error_mode))
    return refuse(Code::invalid_param, "an endpoint's address and error mode cannot be changed");
  return with_endpoint<StatusPointer>(handle, [&](UcpEndpoint& endpoint) {
    endpoint.configure(*params);
    return as_pointer(Code::ok);
  });
}

KEEL_UCP Code ucp_ep_query(Handle handle, EndpointAttributes* attributes) {
  using enum EndpointAttributes::Field;
  if (attributes == nullptr) return refuse_handle("set of attributes");
  return with_endpoint<Code>(handle, [&](UcpEndpoint& endpoint) {
    if (has(*attributes, has_name)) attributes->name = endpoint.name;
    if (has(*attributes, has_user_data)) attributes->user_data = endpoint.user_data;
    const Result<EndpointInfo> found = endpoint.worker.keel.info(endpoint.connection);
    const EndpointInfo info = found ? *found : EndpointInfo();
    Code status = Code::ok;
    if (has(*attributes, has_local_address | has_remote_address))
      status = query_sockets(endpoint, info, *attributes);
    if (status == Code::ok && has(*attributes, has_transports))
      status = query_transports(info, attributes->transports);
    return status;
  });
}

KEEL_UCP void ucp_ep_print_info(Handle handle, std::FILE* stream) {
  (void)with_endpoint<Code>(handle, [&](UcpEndpoint& endpoint) {
    const Result<EndpointInfo> info = endpoint.worker.keel.info(endpoint.connection);
    if (!info || stream == nullptr) return Code::ok;
    const std::string text = fmt::format(
        "#\n# UCP endpoint, on Keel\n#\n#   peer: {}\n#   state: {}\n#   transport: {} ({})\n#\n",
        info->remote, to_string(info->state), info->transport, info->transport_reason);
    (void)std::fputs(text.c_str(), stream);
    return Code::ok;
  });
}

KEEL_UCP Code ucp_ep_evaluate_perf(Handle /*endpoint*/, const void* /*params*/,
                                   void* /*attributes*/) {
  return refuse_unsupported("ucp_ep_evaluate_perf");
}

}  // namespace keel::ucp
