keel_add_test(keel_base_test
  bytes_test.cpp config_test.cpp descriptor_test.cpp id_map_test.cpp recursive_lock_test.cpp
  timers_test.cpp units_test.cpp)
