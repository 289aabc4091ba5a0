# Each path is one unit, so that the compiler sees all of it.
set(message_path
  active.cpp credits.cpp dispatch.cpp driver.cpp interrupt.cpp moving.cpp output.cpp receiving.cpp
  requests.cpp sending.cpp trim.cpp waiting.cpp worker.cpp worker_messages.cpp)
set(set_up
  address.cpp admission.cpp connecting.cpp context.cpp dialer.cpp directory.cpp engine.cpp
  lifecycle.cpp peer_failure.cpp progress_thread.cpp reconnect.cpp
  system_platform.cpp upgrade.cpp watchdog.cpp worker_endpoints.cpp)

keel_add_unit(memory_path
  rma_device.cpp rma_direct.cpp rma_flush.cpp rma_initiator.cpp rma_posting.cpp rma_target.cpp worker_memory.cpp)
keel_add_unit(diagnostics narration.cpp snapshot.cpp snapshot_text.cpp survey.cpp)
keel_add_unit(message_path ${message_path})
keel_add_unit(set_up ${set_up})
