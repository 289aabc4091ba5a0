keel_add_test(failure_test process.cpp traffic.cpp kill_storm.cpp death_test.cpp coexistence_test.cpp
              limit_test.cpp pause_test.cpp stranger_test.cpp)
target_link_libraries(failure_test PRIVATE keel_test_support ${CMAKE_DL_LIBS})
if(KEEL_SANITIZE)
  target_compile_definitions(failure_test PRIVATE KEEL_SANITIZED)
endif()
# ThreadSanitizer starts a thread in every process, and only a single-threaded process may enter a
# new user namespace.
if(NOT KEEL_SANITIZE MATCHES thread)
  target_sources(failure_test PRIVATE namespaces.cpp container_test.cpp network_test.cpp
                                      path_test.cpp reach_test.cpp linked_hosts.cpp
                                      reconnect_test.cpp failover_test.cpp)
endif()
