# Two units: what a message passes through, so that the compiler sees its whole path, and the rest.
set(message_path
  active.cpp dispatch.cpp driver.cpp interrupt.cpp moving.cpp output.cpp receiving.cpp requests.cpp
  sending.cpp waiting.cpp worker.cpp worker_messages.cpp)
set(set_up
  address.cpp admission.cpp connecting.cpp context.cpp dialer.cpp directory.cpp engine.cpp
  lifecycle.cpp system_platform.cpp watchdog.cpp worker_endpoints.cpp)

keel_add_unit(message_path ${message_path})
keel_add_unit(set_up ${set_up})
