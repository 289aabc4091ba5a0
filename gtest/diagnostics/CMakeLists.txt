keel_add_test(keel_diagnostics_test log_test.cpp metrics_test.cpp snapshot_test.cpp query_test.cpp)
target_compile_definitions(keel_diagnostics_test PRIVATE KEEL_SOURCE_DIR="${PROJECT_SOURCE_DIR}")

if(TARGET keel-info)
  add_test(NAME KeelInfo.CommandLine
           COMMAND ${CMAKE_COMMAND} -DTOOL=$<TARGET_FILE:keel-info> -DVERSION=${PROJECT_VERSION}
                   -P ${CMAKE_CURRENT_SOURCE_DIR}/command_line_test.cmake)
endif()
