if(TARGET keel-fi)
  keel_add_test(keel_ofi_test access_test.cpp ending_test.cpp message_test.cpp object_test.cpp
                rig.cpp)
  target_include_directories(keel_ofi_test SYSTEM PRIVATE ${KEEL_FABRIC_INCLUDE_DIR})
  target_compile_definitions(keel_ofi_test PRIVATE KEEL_PROVIDER_PATH="$<TARGET_FILE_DIR:keel-fi>")
  target_link_libraries(keel_ofi_test PRIVATE keel_test_support ${KEEL_FABRIC_LIBRARY})
  add_dependencies(keel_ofi_test keel-fi)
endif()
