// The exported functions that others of them call.
#pragma once

#include "ucp/entry.hpp"

namespace keel::ucp {

KEEL_UCP Code ucp_request_check_status(void* request);
KEEL_UCP Code ucp_tag_recv_request_test(void* request, TagInfo* info);
KEEL_UCP void ucp_request_free(void* request);

KEEL_UCP Code ucp_worker_query(Handle handle, WorkerAttributes* attributes);
KEEL_UCP StatusPointer ucp_worker_flush_nbx(Handle handle, const RequestParams* params);
KEEL_UCP StatusPointer ucp_ep_flush_nbx(Handle handle, const RequestParams* params);
KEEL_UCP StatusPointer ucp_ep_close_nbx(Handle handle, const RequestParams* params);

KEEL_UCP StatusPointer ucp_tag_send_nbx(Handle handle, const void* buffer, std::size_t count,
                                        std::uint64_t tag, const RequestParams* params);
KEEL_UCP StatusPointer ucp_tag_send_sync_nbx(Handle handle, const void* buffer, std::size_t count,
                                             std::uint64_t tag, const RequestParams* params);
KEEL_UCP StatusPointer ucp_tag_recv_nbx(Handle handle, void* buffer, std::size_t count,
                                        std::uint64_t tag, std::uint64_t mask,
                                        const RequestParams* params);
KEEL_UCP StatusPointer ucp_tag_msg_recv_nbx(Handle handle, void* buffer, std::size_t count,
                                            Handle message, const RequestParams* params);
KEEL_UCP StatusPointer ucp_am_send_nbx(Handle handle, unsigned id, const void* header,
                                       std::size_t header_length, const void* buffer,
                                       std::size_t count, const RequestParams* params);
KEEL_UCP StatusPointer ucp_stream_send_nbx(Handle handle, const void* buffer, std::size_t count,
                                           const RequestParams* params);
KEEL_UCP StatusPointer ucp_stream_recv_nbx(Handle handle, void* buffer, std::size_t count,
                                           std::size_t* length, const RequestParams* params);

KEEL_UCP Code ucp_memh_pack(Handle handle, const PackParams* params, void** buffer,
                            std::size_t* size_bytes);
KEEL_UCP void ucp_memh_buffer_release(void* buffer, const void* params);
KEEL_UCP StatusPointer ucp_put_nbx(Handle handle, const void* buffer, std::size_t count,
                                   std::uint64_t address, Handle key, const RequestParams* params);
KEEL_UCP StatusPointer ucp_get_nbx(Handle handle, void* buffer, std::size_t count,
                                   std::uint64_t address, Handle key, const RequestParams* params);
KEEL_UCP StatusPointer ucp_atomic_op_nbx(Handle handle, AtomicCode code, const void* operand,
                                         std::size_t count, std::uint64_t address, Handle key,
                                         const RequestParams* params);

}  // namespace keel::ucp
