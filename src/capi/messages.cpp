// The C API: tagged and active messages.
#include "capi/posting.hpp"

namespace keel::capi {
namespace {

constexpr std::uint64_t send_flags = payload_flags | KEEL_IMMEDIATE | KEEL_SYNCHRONOUS;

ActiveHandler active_handler(keel_active_handler_t handler, void* user) {
  if (handler == nullptr) return {};
  return [=](const ActiveMessage& active) {
    const keel_active_message_t message{
        .struct_size = sizeof message,
        .message = to_c(active.message),
        .flags = active.rendezvous ? std::uint64_t{KEEL_RENDEZVOUS} : 0,
        .header = active.header.data(),
        .header_size = active.header.size(),
        .payload = active.payload.data(),
        .payload_size = active.payload.size()};
    call_back(handler, &message, user);
  };
}

// The fields by which the worker recognises the message that it is delivering.
ActiveMessage identity_of(const keel_active_message_t& active) {
  const keel_envelope_t& message = active.message;
  return {.message = {Endpoint{message.source.id}, Peer{message.peer}, message.tag, message.length},
          .header = bytes(active.header, active.header_size),
          .payload = bytes(active.payload, active.payload_size),
          .rendezvous = (active.flags & KEEL_RENDEZVOUS) != 0};
}

}  // namespace

extern "C" {

KEEL_C_API keel_request_t keel_send(keel_worker_t worker, keel_target_t target, uint64_t tag,
                                    const void* data, size_t size, const keel_op_params_t* params) {
  return post(__func__, worker, target, params, send_flags,
              [=](Worker& own, Target to, auto& with) {
                return own.send(to, tag, with.buffers(data, size), with.send_options());
              });
}

KEEL_C_API keel_request_t keel_receive(keel_worker_t worker, keel_target_t source, uint64_t tag,
                                       uint64_t mask, void* buffer, size_t size,
                                       const keel_op_params_t* params) {
  return post(__func__, worker, source, params, payload_flags,
              [=](Worker& own, Target from, auto& with) {
                return own.receive({tag, mask, from}, with.buffers(buffer, size), with.deadline());
              });
}

KEEL_C_API keel_status_t keel_probe(keel_worker_t worker, keel_target_t source, uint64_t tag,
                                    uint64_t mask, keel_envelope_t* message, keel_claim_t* claim) {
  if (claim != nullptr) *claim = {};
  return guard(__func__, [&] {
    keel_envelope_t& result = output(message);
    const Match match{tag, mask, from_c(source)};
    if (claim == nullptr) {
      const std::optional<Envelope> found = from_c(worker).probe(match).value();
      if (!found) return Status::pending;
      result = to_c(*found);
    } else {
      const std::optional<ClaimedMessage> found = from_c(worker).claim(match).value();
      if (!found) return Status::pending;
      result = to_c(found->message);
      claim->id = number(found->claim);
    }
    return Status::ok;
  });
}

KEEL_C_API keel_request_t keel_receive_claimed(keel_worker_t worker, keel_claim_t claim,
                                               void* buffer, size_t size,
                                               const keel_op_params_t* params) {
  return post(__func__, worker, {}, params, payload_flags, [=](Worker& own, Target, auto& with) {
    return own.receive(Claim{claim.id}, with.buffers(buffer, size), with.deadline());
  });
}

KEEL_C_API keel_status_t keel_discard(keel_worker_t worker, keel_claim_t claim) {
  return guard(__func__, [&] { return from_c(worker).discard(Claim{claim.id}); });
}

KEEL_C_API keel_status_t keel_on_active(keel_worker_t worker, uint32_t id,
                                        keel_active_handler_t handler, void* user) {
  return guard(__func__,
               [&] { return from_c(worker).on_active(id, active_handler(handler, user)); });
}

KEEL_C_API keel_request_t keel_send_active(keel_worker_t worker, keel_target_t target, uint32_t id,
                                           const void* header, size_t header_size, const void* data,
                                           size_t size, const keel_op_params_t* params) {
  return post(__func__, worker, target, params, send_flags,
              [=](Worker& own, Target to, auto& with) {
                return own.send_active(to, id, bytes(header, header_size), with.buffers(data, size),
                                       with.send_options());
              });
}

KEEL_C_API keel_status_t keel_keep(keel_worker_t worker, const keel_active_message_t* message,
                                   keel_claim_t* claim) {
  return guard_result(__func__, claim, [&] {
    return number(from_c(worker).keep(identity_of(need(message))).value());
  });
}

KEEL_C_API keel_status_t keel_payload(keel_worker_t worker, keel_claim_t claim, const void** data,
                                      size_t* size) {
  return guard_memory(__func__, data, size,
                      [&] { return from_c(worker).payload(Claim{claim.id}).value(); });
}

KEEL_C_API keel_status_t keel_pause_active(keel_worker_t worker, keel_target_t source) {
  return guard(__func__, [&] { return from_c(worker).pause_active(from_c(source)); });
}

KEEL_C_API keel_status_t keel_resume_active(keel_worker_t worker, keel_target_t source) {
  return guard(__func__, [&] { return from_c(worker).resume_active(from_c(source)); });
}

}  // extern "C"
}  // namespace keel::capi
