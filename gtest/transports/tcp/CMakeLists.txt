keel_add_test(tcp_test
  acceptor_test.cpp failure_test.cpp heartbeat_test.cpp host_port_test.cpp liveness_test.cpp
  locator_test.cpp memory_test.cpp packing_test.cpp paths_test.cpp transfer_test.cpp
  ../../support/payload.cpp)
target_link_libraries(tcp_test PRIVATE keel_test_allocator)
