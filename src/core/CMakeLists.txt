# Each path is one unit, so that the compiler sees all of it.
keel_add_unit(message_path
  api/messages.cpp api/worker.cpp endpoint/active.cpp endpoint/channel.cpp endpoint/credits.cpp
  endpoint/dispatch.cpp endpoint/receiving.cpp endpoint/rndv_receive.cpp endpoint/sending.cpp
  endpoint/unexpected.cpp progress/cancel.cpp progress/progress_loop.cpp progress/requests.cpp
  progress/trim.cpp)
keel_add_unit(memory_path
  api/memory.cpp endpoint/rma_flush.cpp endpoint/rma_initiator.cpp endpoint/rma_mapped.cpp
  endpoint/rma_nic.cpp endpoint/rma_posting.cpp endpoint/rma_target.cpp)
keel_add_unit(set_up
  api/context.cpp api/endpoints.cpp api/worker_impl.cpp
  endpoint/lifecycle.cpp endpoint/peer_failure.cpp progress/keepalive.cpp
  progress/progress_thread.cpp)
keel_add_unit(wireup
  wireup/acceptor.cpp wireup/address.cpp wireup/address_table.cpp wireup/client_handshake.cpp
  wireup/connect.cpp wireup/connector.cpp wireup/reconnect.cpp wireup/server_handshake.cpp
  wireup/transport_reason.cpp)
keel_add_unit(diagnostics diag/log.cpp diag/query.cpp diag/snapshot.cpp diag/snapshot_text.cpp)
