keel_add_test(keel_core_test
  access_test.cpp active_window_test.cpp address_test.cpp bad_input_test.cpp bond_test.cpp
  crossing_test.cpp handshake_test.cpp key_test.cpp receiver_test.cpp cursor_test.cpp sender_test.cpp
  stale_test.cpp storm_test.cpp)
target_link_libraries(keel_core_test PRIVATE keel_test_allocator)
