// The calls that make, describe and close endpoints.
#include <cstdio>
#include <cstring>

#include "ucp/calls.hpp"
#include "ucp/packed.hpp"
#include "ucp/posting.hpp"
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
// busy. So the client can only say what may be wrong. A receive that nothing fills is its timer.
void warn_if_unanswered(Worker& keel, Endpoint id) noexcept {
  static std::byte never_written;
  const Request timer = keel.receive_stream(
      id, {&never_written, 1},
      {.stream = UINT32_MAX, .deadline = {keel.now() + std::chrono::seconds(5)}});
  keel.on_complete(timer, [&keel, id](const Completion& outcome) {
    const Result<EndpointInfo> info = keel.info(id);
    if (outcome.status == Status::timed_out && info && info->state == EndpointState::connecting) {
      log(LogLevel::warning,
          "ucp: a listener has not answered yet; if its program runs UCX itself, start that with "
          "keel-run too");
    }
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
  const TransportEntry entry{info.transport.data(), is_local ? "memory" : "network"};
  if (list.count != 0) std::memcpy(list.entries, &entry, std::min(list.entry_size, sizeof entry));
  return Code::ok;
}

// The peer may go away as soon as it has seen the close, or may have gone already.
Code close_status(const Completion& outcome, ErrorMode mode) noexcept {
  const Status cause = outcome.cause;
  const bool has_gone = cause == Status::peer_failed || cause == Status::unreachable;
  const bool is_harmless = cause == Status::closed || cause == Status::no_handler ||
                           (has_gone && mode == ErrorMode::none && outcome.status == cause);
  return is_harmless ? Code::ok : code_of(cause);
}

// Keel's close waits until the peer has received each rendezvous, which UCX's does not. So once the
// sends have been announced, those that the peer has not begun to receive are cancelled.
StatusPointer close_after_sends(UcpEndpoint& endpoint, const RequestParams& params) {
  std::vector<Request> sends;
  for (const UcpRequest& each : endpoint.pending) {
    if (each.kind == UcpRequest::Kind::send) sends.push_back(each.inner);
  }
  UcpWorker& worker = endpoint.worker;
  const bool is_by_listener = endpoint.socket_ends != nullptr;
  const auto then = [&keel = worker.keel, sends = std::move(sends), id = endpoint.connection,
                     mode = endpoint.error_mode,
                     is_by_listener](UcpRequest& request, const Completion& flushed) {
    const auto complete = [&request, mode](const Completion& outcome) {
      request.complete(close_status(outcome, mode));
    };
    if (!is_by_listener || request.worker->is_ending) return complete(flushed);
    for (const Request send : sends) keel.cancel(send);
    const Request closed = keel.close(id);
    if (closed.pending() && flushed.status == Status::ok)
      return void(keel.on_complete(closed, complete));
    request.worker->forget(closed);
    complete(flushed.status == Status::ok ? Completion{closed.status()} : flushed);
  };
  UcpRequest& request = worker.flushes.start(&endpoint, params, then);
  worker.connections.let_go(endpoint);
  return request.pointer();
}

}  // namespace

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

KEEL_UCP StatusPointer ucp_ep_close_nbx(Handle handle, const RequestParams* params) {
  if (params == nullptr) return refuse_handle("set of parameters");
  return with_endpoint<StatusPointer>(handle, [&](UcpEndpoint& endpoint) -> StatusPointer {
    UcpWorker& worker = endpoint.worker;
    const ErrorMode mode = endpoint.error_mode;
    const bool is_forced =
        (field_or(*params, RequestParams::has_flags, &RequestParams::flags) & close_by_force) != 0;
    if (is_forced && mode == ErrorMode::none) return as_pointer(Code::invalid_param);  // as in UCX
    worker.requests.reserve();
    if (!is_forced && !endpoint.pending.empty() &&
        !worker.connections.has_ended(endpoint.connection))
      return close_after_sends(endpoint, *params);
    Request posted(Status::ok);
    bool must_wait = false;  // for the callbacks of what it has ended
    if (is_forced) {
      must_wait = worker.connections.close_by_force(endpoint);
    } else {
      must_wait = endpoint.stream.has_receives();
      posted = worker.connections.close(endpoint);
    }
    if (!posted.pending() && !must_wait) return as_pointer(close_status({posted.status()}, mode));
    UcpRequest& request = worker.make_request(UcpRequest::Kind::operation, *params);
    const Status awaited =
        worker.keel.on_complete(posted, [&request, mode](const Completion& outcome) {
          request.complete(close_status(outcome, mode));
        });
    return awaited == Status::ok ? request.pointer() : worker.end_at_once(request, Code::ok, {});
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
