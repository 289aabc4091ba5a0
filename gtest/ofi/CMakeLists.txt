if(TARGET keel-fi)
  keel_add_test(keel_ofi_test access_test.cpp ending_test.cpp inject_test.cpp message_test.cpp
                object_test.cpp order_test.cpp rig.cpp service_test.cpp shortage_test.cpp
                waiting_test.cpp)
  # Only a lone thread may change user namespace, and ThreadSanitizer has one of its own.
  if(NOT KEEL_SANITIZE MATCHES thread)
    target_sources(keel_ofi_test PRIVATE network_test.cpp ../failure/namespaces.cpp
                                         ../failure/process.cpp)
  endif()
  set_target_properties(keel_ofi_test PROPERTIES ENABLE_EXPORTS ON) # its allocator and `sched_yield`
  target_include_directories(keel_ofi_test SYSTEM PRIVATE ${KEEL_FABRIC_INCLUDE_DIR})
  target_compile_definitions(keel_ofi_test PRIVATE KEEL_PROVIDER_PATH="$<TARGET_FILE_DIR:keel-fi>")
  target_link_libraries(keel_ofi_test PRIVATE keel_test_support keel_test_allocator ${KEEL_FABRIC_LIBRARY})
  add_dependencies(keel_ofi_test keel-fi)
endif()
