keel_add_test(keel_wireup_test
  directory_test.cpp pending_test.cpp reconnect_test.cpp slow_peer_test.cpp)
