keel_add_test(tcp_test
  acceptor_test.cpp failure_test.cpp host_port_test.cpp locator_test.cpp packing_test.cpp
  transfer_test.cpp ../../support/payload.cpp)
