// The C API: connections, listeners and the address table.
#include <algorithm>
#include <string>

#include "capi/posting.hpp"

namespace keel::capi {
namespace {

std::string_view shared_key(const void* key, std::size_t size) {
  return {array(static_cast<const char*>(key), size).data(), size};
}

ConnectOptions connect_options(const keel_connect_params_t* given) {
  const keel_connect_params_t params = read(given);
  return {.deadline = deadline(params.deadline_ns),
          .key = shared_key(params.key, params.key_size),
          .greeting = bytes(params.greeting, params.greeting_size)};
}

AcceptHandler accept_handler(keel_accept_handler_t handler, void* user) {
  if (handler == nullptr) return {};
  return [=](const Applicant& client) {
    const std::string remote(client.remote);
    const keel_applicant_t applicant{sizeof applicant,       {number(client.endpoint)},
                                     remote.c_str(),         client.greeting.data(),
                                     client.greeting.size(), {number(client.request)}};
    return call_back(handler, &applicant, user) != 0;
  };
}

}  // namespace

extern "C" {

KEEL_C_API keel_status_t keel_address(keel_worker_t worker, void* buffer, size_t capacity,
                                      size_t* size) {
  return guard_bytes(__func__, buffer, capacity, size, [&] { return from_c(worker).address(); });
}

KEEL_C_API keel_status_t keel_short_address(keel_worker_t worker, void* buffer, size_t capacity,
                                            size_t* size) {
  return guard_bytes(__func__, buffer, capacity, size,
                     [&] { return from_c(worker).short_address(); });
}

KEEL_C_API keel_status_t keel_check_address(const void* address, size_t size) {
  return guard(__func__, [&] {
    const Status status = check_address(bytes(address, size));
    if (status != Status::ok) refuse("these bytes are no whole address of this release", status);
  });
}

KEEL_C_API keel_status_t keel_connect(keel_worker_t worker, const char* host_port,
                                      const keel_connect_params_t* params,
                                      keel_endpoint_t* endpoint) {
  return guard_result(__func__, endpoint, [&] {
    return number(from_c(worker).connect(text(host_port), connect_options(params)).value());
  });
}

KEEL_C_API keel_status_t keel_connect_address(keel_worker_t worker, const void* address,
                                              size_t size, const keel_connect_params_t* params,
                                              keel_endpoint_t* endpoint) {
  return guard_result(__func__, endpoint, [&] {
    return number(from_c(worker).connect(bytes(address, size), connect_options(params)).value());
  });
}

KEEL_C_API keel_request_t keel_connected(keel_worker_t worker, keel_target_t target,
                                         const keel_op_params_t* params) {
  return post(__func__, worker, target, params, 0, [](Worker& own, Target to, auto& with) {
    return own.connected(to, with.deadline());
  });
}

KEEL_C_API keel_request_t keel_close(keel_worker_t worker, keel_target_t target,
                                     const keel_op_params_t* params) {
  return post(__func__, worker, target, params, KEEL_FORCE, [](Worker& own, Target to, auto& with) {
    return own.close(to, {.force = with.has(KEEL_FORCE), .deadline = with.deadline()});
  });
}

KEEL_C_API keel_status_t keel_endpoint_info(keel_worker_t worker, keel_target_t target,
                                            keel_endpoint_info_t* info) {
  return guard(__func__, [&] {
    std::size_t size = 0;
    std::memcpy(&size, &need(info), sizeof size);
    check_struct_size(size);
    keel_endpoint_info_t known = to_c(from_c(worker).info(from_c(target)).value());
    known.struct_size = std::min(size, sizeof known);
    std::memset(info, 0, size);
    std::memcpy(info, &known, known.struct_size);
  });
}

KEEL_C_API keel_status_t keel_endpoint_reply(keel_worker_t worker, keel_target_t target,
                                             void* buffer, size_t capacity, size_t* size) {
  return guard_bytes(__func__, buffer, capacity, size, [&] {
    return Result<std::vector<std::byte>>(from_c(worker).info(from_c(target)).value().reply);
  });
}

KEEL_C_API keel_status_t keel_on_disconnect(keel_worker_t worker, keel_endpoint_handler_t handler,
                                            void* user) {
  return guard(__func__, [&] {
    if (handler == nullptr) return from_c(worker).on_disconnect({});
    return from_c(worker).on_disconnect([handler, user](const EndpointInfo& ended) {
      const keel_endpoint_info_t info = to_c(ended);
      call_back(handler, &info, user);
    });
  });
}

KEEL_C_API keel_status_t keel_listen(keel_worker_t worker, const char* host_port,
                                     const keel_listen_params_t* params,
                                     keel_listener_t* listener) {
  return guard_result(__func__, listener, [&] {
    const keel_listen_params_t with = read(params);
    check_flags(with.flags, KEEL_DEFERRED);
    const ListenOptions options{.key = shared_key(with.key, with.key_size),
                                .deferred = (with.flags & KEEL_DEFERRED) != 0};
    const AcceptHandler handler = accept_handler(with.handler, with.user);
    return number(from_c(worker).listen(text(host_port), handler, options).value());
  });
}

KEEL_C_API keel_status_t keel_listener_port(keel_worker_t worker, keel_listener_t listener,
                                            uint16_t* port) {
  return guard_result(__func__, port,
                      [&] { return from_c(worker).port(Listener{listener.id}).value(); });
}

KEEL_C_API keel_status_t keel_listener_close(keel_worker_t worker, keel_listener_t listener) {
  return guard(__func__, [&] { return from_c(worker).close(Listener{listener.id}); });
}

KEEL_C_API keel_status_t keel_accept(keel_worker_t worker, keel_connection_request_t request,
                                     const void* reply, size_t size, keel_endpoint_t* endpoint) {
  return guard_result(__func__, endpoint, [&] {
    return number(from_c(worker).accept(ConnectionRequest{request.id}, bytes(reply, size)).value());
  });
}

KEEL_C_API keel_status_t keel_reject(keel_worker_t worker, keel_connection_request_t request,
                                     const char* reason) {
  return guard(__func__, [&] {
    return from_c(worker).reject(ConnectionRequest{request.id}, reason == nullptr ? "" : reason);
  });
}

KEEL_C_API keel_status_t keel_insert(keel_worker_t worker, const void* address, size_t size,
                                     keel_peer_t* peer) {
  return guard(__func__, [&] {
    keel_peer_t& result = output(peer) = KEEL_NO_PEER;
    result = number(from_c(worker).insert(bytes(address, size)).value());
  });
}

KEEL_C_API keel_status_t keel_remove(keel_worker_t worker, keel_peer_t peer) {
  return guard(__func__, [&] { return from_c(worker).remove(Peer{peer}); });
}

KEEL_C_API keel_status_t keel_lookup(keel_worker_t worker, keel_peer_t peer, void* buffer,
                                     size_t capacity, size_t* size) {
  return guard_bytes(__func__, buffer, capacity, size,
                     [&] { return from_c(worker).lookup(Peer{peer}); });
}

}  // extern "C"
}  // namespace keel::capi
