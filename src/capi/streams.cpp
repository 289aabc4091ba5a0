// The C API: byte streams.
#include "capi/posting.hpp"

namespace keel::capi {

extern "C" {

KEEL_C_API keel_request_t keel_send_stream(keel_worker_t worker, keel_target_t target,
                                           uint32_t stream, const void* data, size_t size,
                                           const keel_op_params_t* params) {
  return post(__func__, worker, target, params, payload_flags,
              [=](Worker& own, Target to, auto& with) {
                return own.send_stream(to, with.buffers(data, size),
                                       {.stream = stream, .deadline = with.deadline()});
              });
}

KEEL_C_API keel_request_t keel_receive_stream(keel_worker_t worker, keel_target_t source,
                                              uint32_t stream, void* buffer, size_t size,
                                              const keel_op_params_t* params) {
  return post(__func__, worker, source, params, payload_flags | KEEL_WAIT_ALL,
              [=](Worker& own, Target from, auto& with) {
                const StreamOptions options{.stream = stream,
                                            .wait_all = with.has(KEEL_WAIT_ALL),
                                            .deadline = with.deadline()};
                return own.receive_stream(from, with.buffers(buffer, size), options);
              });
}

KEEL_C_API keel_status_t keel_stream_bytes(keel_worker_t worker, keel_target_t source,
                                           uint32_t stream, size_t* size) {
  return guard_result(__func__, size,
                      [&] { return from_c(worker).stream_bytes(from_c(source), stream).value(); });
}

KEEL_C_API keel_status_t keel_stream_packet_bytes(keel_worker_t worker, keel_target_t source,
                                                  uint32_t stream, size_t* size) {
  return guard_result(__func__, size, [&] {
    return from_c(worker).stream_packet_bytes(from_c(source), stream).value();
  });
}

KEEL_C_API keel_status_t keel_on_stream(keel_worker_t worker, keel_stream_handler_t handler,
                                        void* user) {
  return guard(__func__, [&] {
    if (handler == nullptr) return from_c(worker).on_stream({});
    return from_c(worker).on_stream([handler, user](Endpoint source, StreamNumber stream) {
      call_back(handler, keel_endpoint_t{number(source)}, stream, user);
    });
  });
}

}  // extern "C"
}  // namespace keel::capi
