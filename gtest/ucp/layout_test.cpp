// Holds the drop-in's declarations against UCX's headers.
#include <gtest/gtest.h>
#include <ucp/api/ucp.h>

#include "ucp/abi.hpp"

namespace keel::ucp {
namespace {

// What UCX 1.13 lacks is checked against the headers of 1.22.
#if UCP_API_VERSION >= UCP_VERSION(1, 22)
#define IF_NEW(...) __VA_ARGS__
#else
#define IF_NEW(...)
#endif

struct Member {
  const char* name;
  std::array<std::size_t, 2> own;  // the offset and the size
  std::array<std::size_t, 2> theirs;
};

void expect_members(const char* type, std::initializer_list<Member> members) {
  for (const Member& member : members)
    EXPECT_EQ(member.own, member.theirs) << type << "::" << member.name;
}

void expect_value(const char* name, std::int64_t own, std::int64_t theirs) {
  EXPECT_EQ(own, theirs) << name;
}

template <class Type>
constexpr std::size_t size_of =
    sizeof(Type);  // NOLINT(bugprone-sizeof-expression): of pointers too

#define PLACE(Type, name) \
  { offsetof(Type, name), size_of<decltype(Type::name)> }
#define FIELD(own, theirs) (Member{#own, PLACE(Own, own), PLACE(Theirs, theirs)})
#define EXPECT_LAYOUT(OwnType, TheirType, ...) \
  {                                            \
    using Own = OwnType;                       \
    using Theirs = TheirType;                  \
    expect_members(#OwnType, {__VA_ARGS__});   \
  }
#define EXPECT_VALUE(own, theirs) expect_value(#own, static_cast<std::int64_t>(own), theirs)

TEST(UcpLayout, ScalarsAndTheElementsOfArraysHaveUcxsSizes) {
  EXPECT_VALUE(sizeof(Code), sizeof(ucs_status_t));
  EXPECT_VALUE(sizeof(StatusPointer), sizeof(ucs_status_ptr_t));
  EXPECT_VALUE(sizeof(Datatype), sizeof(ucp_datatype_t));
  EXPECT_VALUE(sizeof(ThreadMode), sizeof(ucs_thread_mode_t));
  EXPECT_VALUE(sizeof(ErrorMode), sizeof(ucp_err_handling_mode_t));
  EXPECT_VALUE(sizeof(MemoryType), sizeof(ucs_memory_type_t));
  EXPECT_VALUE(sizeof(AtomicCode), sizeof(ucp_atomic_op_t));
  EXPECT_VALUE(sizeof(PostCode), sizeof(ucp_atomic_post_op_t));
  EXPECT_VALUE(sizeof(FetchCode), sizeof(ucp_atomic_fetch_op_t));
  EXPECT_VALUE(sizeof(IovPiece), sizeof(ucp_dt_iov_t));
  EXPECT_VALUE(sizeof(TagInfo), sizeof(ucp_tag_recv_info_t));
  EXPECT_VALUE(sizeof(ReadableEndpoint), sizeof(ucp_stream_poll_ep_t));
}

TEST(UcpLayout, FieldsOfContextsAndWorkersAreWhereUcxHasThem) {
  EXPECT_LAYOUT(ContextParams, ucp_params_t, FIELD(fields, field_mask), FIELD(features, features),
                FIELD(request_size, request_size), FIELD(request_init, request_init),
                FIELD(request_cleanup, request_cleanup), FIELD(tag_sender_mask, tag_sender_mask),
                FIELD(shared_by_threads, mt_workers_shared),
                FIELD(estimated_endpoints, estimated_num_eps),
                FIELD(estimated_per_node, estimated_num_ppn), FIELD(name, name));
  EXPECT_LAYOUT(LibraryAttributes, ucp_lib_attr_t, FIELD(fields, field_mask),
                FIELD(thread_mode, max_thread_level));
  EXPECT_LAYOUT(ContextAttributes, ucp_context_attr_t, FIELD(fields, field_mask),
                FIELD(request_size, request_size), FIELD(thread_mode, thread_mode),
                FIELD(memory_types, memory_types), FIELD(name, name));
  IF_NEW(EXPECT_LAYOUT(ContextAttributes, ucp_context_attr_t,
                       FIELD(device_counter_size, device_counter_size)));
  EXPECT_LAYOUT(WorkerParams, ucp_worker_params_t, FIELD(fields, field_mask),
                FIELD(thread_mode, thread_mode), FIELD(cpu_mask, cpu_mask), FIELD(events, events),
                FIELD(user_data, user_data), FIELD(event_fd, event_fd), FIELD(flags, flags),
                FIELD(name, name), FIELD(am_alignment, am_alignment), FIELD(client_id, client_id));
  EXPECT_LAYOUT(WorkerAttributes, ucp_worker_attr_t, FIELD(fields, field_mask),
                FIELD(thread_mode, thread_mode), FIELD(address_flags, address_flags),
                FIELD(address, address), FIELD(address_length, address_length),
                FIELD(max_am_header, max_am_header), FIELD(name, name),
                FIELD(max_debug_string, max_debug_string));
  EXPECT_LAYOUT(AddressAttributes, ucp_worker_address_attr_t, FIELD(fields, field_mask),
                FIELD(uid, worker_uid));
}

TEST(UcpLayout, FieldsOfEndpointsAndListenersAreWhereUcxHasThem) {
  EXPECT_LAYOUT(SocketAddress, ucs_sock_addr_t, FIELD(address, addr), FIELD(size_bytes, addrlen));
  EXPECT_LAYOUT(ErrorHandler, ucp_err_handler_t, FIELD(call, cb), FIELD(argument, arg));
  EXPECT_LAYOUT(EndpointParams, ucp_ep_params_t, FIELD(fields, field_mask), FIELD(address, address),
                FIELD(error_mode, err_mode), FIELD(error_handler, err_handler),
                FIELD(user_data, user_data), FIELD(flags, flags), FIELD(socket_address, sockaddr),
                FIELD(connection_request, conn_request), FIELD(name, name),
                FIELD(local_address, local_sockaddr));
  IF_NEW(EXPECT_LAYOUT(TransportEntry, ucp_transport_entry_t, FIELD(transport_name, transport_name),
                       FIELD(device_name, device_name)));
  IF_NEW(EXPECT_LAYOUT(TransportList, ucp_transports_t, FIELD(entries, entries),
                       FIELD(count, num_entries), FIELD(entry_size, entry_size)));
  EXPECT_LAYOUT(EndpointAttributes, ucp_ep_attr_t, FIELD(fields, field_mask), FIELD(name, name),
                FIELD(local_address, local_sockaddr), FIELD(remote_address, remote_sockaddr));
  IF_NEW(EXPECT_LAYOUT(EndpointAttributes, ucp_ep_attr_t, FIELD(transports, transports),
                       FIELD(user_data, user_data)));
  EXPECT_LAYOUT(ListenerHandler, ucp_listener_accept_handler_t, FIELD(call, cb),
                FIELD(argument, arg));
  EXPECT_LAYOUT(ListenerHandler, ucp_listener_conn_handler_t, FIELD(call, cb),
                FIELD(argument, arg));
  EXPECT_LAYOUT(ListenerParams, ucp_listener_params_t, FIELD(fields, field_mask),
                FIELD(socket_address, sockaddr), FIELD(accept_handler, accept_handler),
                FIELD(request_handler, conn_handler));
  EXPECT_LAYOUT(ListenerAttributes, ucp_listener_attr_t, FIELD(fields, field_mask),
                FIELD(socket_address, sockaddr));
  EXPECT_LAYOUT(ConnectionRequestAttributes, ucp_conn_request_attr_t, FIELD(fields, field_mask),
                FIELD(client_address, client_address), FIELD(client_id, client_id));
}

TEST(UcpLayout, FieldsOfRequestsAndMessagesAreWhereUcxHasThem) {
  EXPECT_LAYOUT(IovPiece, ucp_dt_iov_t, FIELD(buffer, buffer), FIELD(length, length));
  EXPECT_LAYOUT(GenericOperations, ucp_generic_dt_ops_t, FIELD(start_pack, start_pack),
                FIELD(start_unpack, start_unpack), FIELD(packed_size, packed_size),
                FIELD(pack, pack), FIELD(unpack, unpack), FIELD(finish, finish));
  IF_NEW(EXPECT_LAYOUT(DatatypeAttributes, ucp_datatype_attr_t, FIELD(fields, field_mask),
                       FIELD(packed_size, packed_size), FIELD(buffer, buffer),
                       FIELD(count, count)));
  EXPECT_LAYOUT(TagInfo, ucp_tag_recv_info_t, FIELD(tag, sender_tag), FIELD(length, length));
  EXPECT_LAYOUT(RequestParams, ucp_request_param_t, FIELD(fields, op_attr_mask),
                FIELD(flags, flags), FIELD(request, request), FIELD(callback, cb),
                FIELD(datatype, datatype), FIELD(user_data, user_data),
                FIELD(reply_buffer, reply_buffer), FIELD(memory_type, memory_type),
                FIELD(receive_info, recv_info));
  EXPECT_LAYOUT(RequestAttributes, ucp_request_attr_t, FIELD(fields, field_mask),
                FIELD(text, debug_string), FIELD(text_size, debug_string_size),
                FIELD(status, status), FIELD(memory_type, mem_type));
  EXPECT_LAYOUT(AmReceiveParams, ucp_am_recv_param_t, FIELD(attributes, recv_attr),
                FIELD(reply_endpoint, reply_ep));
  EXPECT_LAYOUT(AmHandlerParams, ucp_am_handler_param_t, FIELD(fields, field_mask), FIELD(id, id),
                FIELD(flags, flags), FIELD(callback, cb), FIELD(argument, arg));
  EXPECT_LAYOUT(ReadableEndpoint, ucp_stream_poll_ep_t, FIELD(endpoint, ep),
                FIELD(user_data, user_data), FIELD(flags, flags), FIELD(reserved, reserved));
}

TEST(UcpLayout, FieldsOfMemoryAreWhereUcxHasThem) {
  EXPECT_LAYOUT(MapParams, ucp_mem_map_params_t, FIELD(fields, field_mask), FIELD(address, address),
                FIELD(length, length), FIELD(flags, flags), FIELD(protection, prot),
                FIELD(memory_type, memory_type));
  EXPECT_LAYOUT(MemoryAttributes, ucp_mem_attr_t, FIELD(fields, field_mask),
                FIELD(address, address), FIELD(length, length), FIELD(memory_type, mem_type));
  EXPECT_LAYOUT(AdviceParams, ucp_mem_advise_params_t, FIELD(fields, field_mask),
                FIELD(address, address), FIELD(length, length), FIELD(advice, advice));
  IF_NEW(EXPECT_LAYOUT(PackParams, ucp_memh_pack_params_t, FIELD(fields, field_mask),
                       FIELD(flags, flags)));
}

TEST(UcpLayout, StatusesHaveUcxsValues) {
  EXPECT_VALUE(Code::ok, UCS_OK);
  EXPECT_VALUE(Code::in_progress, UCS_INPROGRESS);
  EXPECT_VALUE(Code::no_resource, UCS_ERR_NO_RESOURCE);
  EXPECT_VALUE(Code::io_error, UCS_ERR_IO_ERROR);
  EXPECT_VALUE(Code::no_memory, UCS_ERR_NO_MEMORY);
  EXPECT_VALUE(Code::invalid_param, UCS_ERR_INVALID_PARAM);
  EXPECT_VALUE(Code::unreachable, UCS_ERR_UNREACHABLE);
  EXPECT_VALUE(Code::invalid_addr, UCS_ERR_INVALID_ADDR);
  EXPECT_VALUE(Code::message_truncated, UCS_ERR_MESSAGE_TRUNCATED);
  EXPECT_VALUE(Code::no_device, UCS_ERR_NO_DEVICE);
  EXPECT_VALUE(Code::busy, UCS_ERR_BUSY);
  EXPECT_VALUE(Code::canceled, UCS_ERR_CANCELED);
  EXPECT_VALUE(Code::out_of_range, UCS_ERR_OUT_OF_RANGE);
  EXPECT_VALUE(Code::unsupported, UCS_ERR_UNSUPPORTED);
  EXPECT_VALUE(Code::rejected, UCS_ERR_REJECTED);
  EXPECT_VALUE(Code::not_connected, UCS_ERR_NOT_CONNECTED);
  EXPECT_VALUE(Code::connection_reset, UCS_ERR_CONNECTION_RESET);
  EXPECT_VALUE(Code::endpoint_timeout, UCS_ERR_ENDPOINT_TIMEOUT);
  EXPECT_VALUE(Code::last, UCS_ERR_LAST);
}

TEST(UcpLayout, ConstantsOfContextsAndWorkersHaveUcxsValues) {
  EXPECT_VALUE(ThreadMode::single, UCS_THREAD_MODE_SINGLE);
  EXPECT_VALUE(ThreadMode::serialized, UCS_THREAD_MODE_SERIALIZED);
  EXPECT_VALUE(ThreadMode::multi, UCS_THREAD_MODE_MULTI);
  EXPECT_VALUE(name_bytes, UCP_ENTITY_NAME_MAX);
  EXPECT_VALUE(ContextParams::has_features, UCP_PARAM_FIELD_FEATURES);
  EXPECT_VALUE(ContextParams::has_request_size, UCP_PARAM_FIELD_REQUEST_SIZE);
  EXPECT_VALUE(ContextParams::has_request_init, UCP_PARAM_FIELD_REQUEST_INIT);
  EXPECT_VALUE(ContextParams::has_request_cleanup, UCP_PARAM_FIELD_REQUEST_CLEANUP);
  EXPECT_VALUE(ContextParams::has_name, UCP_PARAM_FIELD_NAME);
  EXPECT_VALUE(ContextParams::wakeup, UCP_FEATURE_WAKEUP);
  IF_NEW(EXPECT_VALUE(ContextParams::exported_memory, UCP_FEATURE_EXPORTED_MEMH));
  IF_NEW(EXPECT_VALUE(ContextParams::device, UCP_FEATURE_DEVICE));
  EXPECT_VALUE(LibraryAttributes::has_thread_mode, UCP_LIB_ATTR_FIELD_MAX_THREAD_LEVEL);
  EXPECT_VALUE(ContextAttributes::has_request_size, UCP_ATTR_FIELD_REQUEST_SIZE);
  EXPECT_VALUE(ContextAttributes::has_thread_mode, UCP_ATTR_FIELD_THREAD_MODE);
  EXPECT_VALUE(ContextAttributes::has_memory_types, UCP_ATTR_FIELD_MEMORY_TYPES);
  EXPECT_VALUE(ContextAttributes::has_name, UCP_ATTR_FIELD_NAME);
  IF_NEW(
      EXPECT_VALUE(ContextAttributes::has_device_counter_size, UCP_ATTR_FIELD_DEVICE_COUNTER_SIZE));
  EXPECT_VALUE(print_config, UCS_CONFIG_PRINT_CONFIG);
  EXPECT_VALUE(print_header, UCS_CONFIG_PRINT_HEADER);
  EXPECT_VALUE(WorkerParams::has_thread_mode, UCP_WORKER_PARAM_FIELD_THREAD_MODE);
  EXPECT_VALUE(WorkerParams::has_events, UCP_WORKER_PARAM_FIELD_EVENTS);
  EXPECT_VALUE(WorkerParams::has_user_data, UCP_WORKER_PARAM_FIELD_USER_DATA);
  EXPECT_VALUE(WorkerParams::has_event_fd, UCP_WORKER_PARAM_FIELD_EVENT_FD);
  EXPECT_VALUE(WorkerParams::has_name, UCP_WORKER_PARAM_FIELD_NAME);
  EXPECT_VALUE(WorkerParams::has_am_alignment, UCP_WORKER_PARAM_FIELD_AM_ALIGNMENT);
  EXPECT_VALUE(WorkerParams::has_client_id, UCP_WORKER_PARAM_FIELD_CLIENT_ID);
  EXPECT_VALUE(WorkerParams::edge_triggered, UCP_WAKEUP_EDGE);
  EXPECT_VALUE(WorkerAttributes::has_thread_mode, UCP_WORKER_ATTR_FIELD_THREAD_MODE);
  EXPECT_VALUE(WorkerAttributes::has_address, UCP_WORKER_ATTR_FIELD_ADDRESS);
  EXPECT_VALUE(WorkerAttributes::has_max_am_header, UCP_WORKER_ATTR_FIELD_MAX_AM_HEADER);
  EXPECT_VALUE(WorkerAttributes::has_name, UCP_WORKER_ATTR_FIELD_NAME);
  EXPECT_VALUE(WorkerAttributes::has_max_debug_string, UCP_WORKER_ATTR_FIELD_MAX_INFO_STRING);
  EXPECT_VALUE(AddressAttributes::has_uid, UCP_WORKER_ADDRESS_ATTR_FIELD_UID);
}

TEST(UcpLayout, ConstantsOfEndpointsAndListenersHaveUcxsValues) {
  EXPECT_VALUE(ErrorMode::none, UCP_ERR_HANDLING_MODE_NONE);
  EXPECT_VALUE(ErrorMode::peer, UCP_ERR_HANDLING_MODE_PEER);
  IF_NEW(EXPECT_VALUE(ErrorMode::failover, UCP_ERR_HANDLING_MODE_FAILOVER));
  EXPECT_VALUE(EndpointParams::has_address, UCP_EP_PARAM_FIELD_REMOTE_ADDRESS);
  EXPECT_VALUE(EndpointParams::has_error_mode, UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE);
  EXPECT_VALUE(EndpointParams::has_error_handler, UCP_EP_PARAM_FIELD_ERR_HANDLER);
  EXPECT_VALUE(EndpointParams::has_user_data, UCP_EP_PARAM_FIELD_USER_DATA);
  EXPECT_VALUE(EndpointParams::has_socket_address, UCP_EP_PARAM_FIELD_SOCK_ADDR);
  EXPECT_VALUE(EndpointParams::has_flags, UCP_EP_PARAM_FIELD_FLAGS);
  EXPECT_VALUE(EndpointParams::has_connection_request, UCP_EP_PARAM_FIELD_CONN_REQUEST);
  EXPECT_VALUE(EndpointParams::has_name, UCP_EP_PARAM_FIELD_NAME);
  EXPECT_VALUE(EndpointParams::has_local_address, UCP_EP_PARAM_FIELD_LOCAL_SOCK_ADDR);
  EXPECT_VALUE(EndpointParams::no_loopback, UCP_EP_PARAMS_FLAGS_NO_LOOPBACK);
  EXPECT_VALUE(EndpointParams::client_server, UCP_EP_PARAMS_FLAGS_CLIENT_SERVER);
  EXPECT_VALUE(EndpointParams::sends_client_id, UCP_EP_PARAMS_FLAGS_SEND_CLIENT_ID);
  EXPECT_VALUE(close_by_force, UCP_EP_CLOSE_FLAG_FORCE);
  EXPECT_VALUE(close_mode_force, UCP_EP_CLOSE_MODE_FORCE);
  EXPECT_VALUE(EndpointAttributes::has_name, UCP_EP_ATTR_FIELD_NAME);
  EXPECT_VALUE(EndpointAttributes::has_local_address, UCP_EP_ATTR_FIELD_LOCAL_SOCKADDR);
  EXPECT_VALUE(EndpointAttributes::has_remote_address, UCP_EP_ATTR_FIELD_REMOTE_SOCKADDR);
  IF_NEW(EXPECT_VALUE(EndpointAttributes::has_transports, UCP_EP_ATTR_FIELD_TRANSPORTS));
  IF_NEW(EXPECT_VALUE(EndpointAttributes::has_user_data, UCP_EP_ATTR_FIELD_USER_DATA));
  EXPECT_VALUE(ListenerParams::has_socket_address, UCP_LISTENER_PARAM_FIELD_SOCK_ADDR);
  EXPECT_VALUE(ListenerParams::has_accept_handler, UCP_LISTENER_PARAM_FIELD_ACCEPT_HANDLER);
  EXPECT_VALUE(ListenerParams::has_request_handler, UCP_LISTENER_PARAM_FIELD_CONN_HANDLER);
  EXPECT_VALUE(ListenerAttributes::has_socket_address, UCP_LISTENER_ATTR_FIELD_SOCKADDR);
  EXPECT_VALUE(ConnectionRequestAttributes::has_client_address,
               UCP_CONN_REQUEST_ATTR_FIELD_CLIENT_ADDR);
  EXPECT_VALUE(ConnectionRequestAttributes::has_client_id, UCP_CONN_REQUEST_ATTR_FIELD_CLIENT_ID);
}

TEST(UcpLayout, ConstantsOfRequestsAndMessagesHaveUcxsValues) {
  EXPECT_VALUE(DatatypeClass::contiguous, UCP_DATATYPE_CONTIG);
  EXPECT_VALUE(DatatypeClass::iov, UCP_DATATYPE_IOV);
  EXPECT_VALUE(DatatypeClass::generic, UCP_DATATYPE_GENERIC);
  EXPECT_VALUE(datatype_class_bits, UCP_DATATYPE_SHIFT);
  IF_NEW(EXPECT_VALUE(DatatypeAttributes::has_packed_size, UCP_DATATYPE_ATTR_FIELD_PACKED_SIZE));
  IF_NEW(EXPECT_VALUE(DatatypeAttributes::has_buffer, UCP_DATATYPE_ATTR_FIELD_BUFFER));
  IF_NEW(EXPECT_VALUE(DatatypeAttributes::has_count, UCP_DATATYPE_ATTR_FIELD_COUNT));
  EXPECT_VALUE(RequestParams::has_request, UCP_OP_ATTR_FIELD_REQUEST);
  EXPECT_VALUE(RequestParams::has_callback, UCP_OP_ATTR_FIELD_CALLBACK);
  EXPECT_VALUE(RequestParams::has_user_data, UCP_OP_ATTR_FIELD_USER_DATA);
  EXPECT_VALUE(RequestParams::has_datatype, UCP_OP_ATTR_FIELD_DATATYPE);
  EXPECT_VALUE(RequestParams::has_flags, UCP_OP_ATTR_FIELD_FLAGS);
  EXPECT_VALUE(RequestParams::has_reply_buffer, UCP_OP_ATTR_FIELD_REPLY_BUFFER);
  EXPECT_VALUE(RequestParams::has_memory_type, UCP_OP_ATTR_FIELD_MEMORY_TYPE);
  EXPECT_VALUE(RequestParams::has_receive_info, UCP_OP_ATTR_FIELD_RECV_INFO);
  IF_NEW(EXPECT_VALUE(RequestParams::has_remote_datatype, UCP_OP_ATTR_FIELD_REMOTE_DATATYPE));
  EXPECT_VALUE(RequestParams::never_immediate, UCP_OP_ATTR_FLAG_NO_IMM_CMPL);
  EXPECT_VALUE(RequestParams::only_immediate, UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL);
  EXPECT_VALUE(RequestAttributes::has_text, UCP_REQUEST_ATTR_FIELD_INFO_STRING);
  EXPECT_VALUE(RequestAttributes::has_text_size, UCP_REQUEST_ATTR_FIELD_INFO_STRING_SIZE);
  EXPECT_VALUE(RequestAttributes::has_status, UCP_REQUEST_ATTR_FIELD_STATUS);
  EXPECT_VALUE(RequestAttributes::has_memory_type, UCP_REQUEST_ATTR_FIELD_MEM_TYPE);
  EXPECT_VALUE(am_reply, UCP_AM_SEND_FLAG_REPLY);
  EXPECT_VALUE(am_eager, UCP_AM_SEND_FLAG_EAGER);
  EXPECT_VALUE(am_rendezvous, UCP_AM_SEND_FLAG_RNDV);
  EXPECT_VALUE(AmReceiveParams::has_reply_endpoint, UCP_AM_RECV_ATTR_FIELD_REPLY_EP);
  EXPECT_VALUE(AmReceiveParams::may_keep_data, UCP_AM_RECV_ATTR_FLAG_DATA);
  EXPECT_VALUE(AmReceiveParams::is_rendezvous, UCP_AM_RECV_ATTR_FLAG_RNDV);
  EXPECT_VALUE(old_am_may_keep_data, UCP_CB_PARAM_FLAG_DATA);
  EXPECT_VALUE(stream_wait_all, UCP_STREAM_RECV_FLAG_WAITALL);
  EXPECT_VALUE(AmHandlerParams::has_id, UCP_AM_HANDLER_PARAM_FIELD_ID);
  EXPECT_VALUE(AmHandlerParams::has_flags, UCP_AM_HANDLER_PARAM_FIELD_FLAGS);
  EXPECT_VALUE(AmHandlerParams::has_callback, UCP_AM_HANDLER_PARAM_FIELD_CB);
  EXPECT_VALUE(AmHandlerParams::has_argument, UCP_AM_HANDLER_PARAM_FIELD_ARG);
  EXPECT_VALUE(AmHandlerParams::persistent_data, UCP_AM_FLAG_PERSISTENT_DATA);
}

TEST(UcpLayout, ConstantsOfMemoryHaveUcxsValues) {
  EXPECT_VALUE(MemoryType::host, UCS_MEMORY_TYPE_HOST);
  EXPECT_VALUE(MemoryType::cuda, UCS_MEMORY_TYPE_CUDA);
  EXPECT_VALUE(MemoryType::cuda_managed, UCS_MEMORY_TYPE_CUDA_MANAGED);
  EXPECT_VALUE(MemoryType::rocm, UCS_MEMORY_TYPE_ROCM);
  EXPECT_VALUE(MemoryType::rocm_managed, UCS_MEMORY_TYPE_ROCM_MANAGED);
  EXPECT_VALUE(MapParams::has_address, UCP_MEM_MAP_PARAM_FIELD_ADDRESS);
  EXPECT_VALUE(MapParams::has_length, UCP_MEM_MAP_PARAM_FIELD_LENGTH);
  EXPECT_VALUE(MapParams::has_flags, UCP_MEM_MAP_PARAM_FIELD_FLAGS);
  EXPECT_VALUE(MapParams::has_protection, UCP_MEM_MAP_PARAM_FIELD_PROT);
  EXPECT_VALUE(MapParams::has_memory_type, UCP_MEM_MAP_PARAM_FIELD_MEMORY_TYPE);
  IF_NEW(
      EXPECT_VALUE(MapParams::has_exported_handle, UCP_MEM_MAP_PARAM_FIELD_EXPORTED_MEMH_BUFFER));
  EXPECT_VALUE(MapParams::allocates, UCP_MEM_MAP_ALLOCATE);
  EXPECT_VALUE(MapParams::is_fixed, UCP_MEM_MAP_FIXED);
  EXPECT_VALUE(MapParams::remote_read, UCP_MEM_MAP_PROT_REMOTE_READ);
  EXPECT_VALUE(MapParams::remote_write, UCP_MEM_MAP_PROT_REMOTE_WRITE);
  EXPECT_VALUE(MemoryAttributes::has_address, UCP_MEM_ATTR_FIELD_ADDRESS);
  EXPECT_VALUE(MemoryAttributes::has_length, UCP_MEM_ATTR_FIELD_LENGTH);
  EXPECT_VALUE(MemoryAttributes::has_memory_type, UCP_MEM_ATTR_FIELD_MEM_TYPE);
  EXPECT_VALUE(AdviceParams::has_address, UCP_MEM_ADVISE_PARAM_FIELD_ADDRESS);
  EXPECT_VALUE(AdviceParams::has_length, UCP_MEM_ADVISE_PARAM_FIELD_LENGTH);
  EXPECT_VALUE(AdviceParams::has_advice, UCP_MEM_ADVISE_PARAM_FIELD_ADVICE);
  IF_NEW(EXPECT_VALUE(PackParams::has_flags, UCP_MEMH_PACK_PARAM_FIELD_FLAGS));
  IF_NEW(EXPECT_VALUE(PackParams::exports, UCP_MEMH_PACK_FLAG_EXPORT));
  EXPECT_VALUE(AtomicCode::add, UCP_ATOMIC_OP_ADD);
  EXPECT_VALUE(AtomicCode::swap, UCP_ATOMIC_OP_SWAP);
  EXPECT_VALUE(AtomicCode::compare_swap, UCP_ATOMIC_OP_CSWAP);
  EXPECT_VALUE(AtomicCode::bit_and, UCP_ATOMIC_OP_AND);
  EXPECT_VALUE(AtomicCode::bit_or, UCP_ATOMIC_OP_OR);
  EXPECT_VALUE(AtomicCode::bit_xor, UCP_ATOMIC_OP_XOR);
  EXPECT_VALUE(PostCode::add, UCP_ATOMIC_POST_OP_ADD);
  EXPECT_VALUE(PostCode::bit_and, UCP_ATOMIC_POST_OP_AND);
  EXPECT_VALUE(PostCode::bit_or, UCP_ATOMIC_POST_OP_OR);
  EXPECT_VALUE(PostCode::bit_xor, UCP_ATOMIC_POST_OP_XOR);
  EXPECT_VALUE(FetchCode::add, UCP_ATOMIC_FETCH_OP_FADD);
  EXPECT_VALUE(FetchCode::swap, UCP_ATOMIC_FETCH_OP_SWAP);
  EXPECT_VALUE(FetchCode::compare_swap, UCP_ATOMIC_FETCH_OP_CSWAP);
  EXPECT_VALUE(FetchCode::bit_and, UCP_ATOMIC_FETCH_OP_FAND);
  EXPECT_VALUE(FetchCode::bit_or, UCP_ATOMIC_FETCH_OP_FOR);
  EXPECT_VALUE(FetchCode::bit_xor, UCP_ATOMIC_FETCH_OP_FXOR);
}

}  // namespace
}  // namespace keel::ucp
