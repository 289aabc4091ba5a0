if(TARGET keel-perf)
  set(perf ${PROJECT_SOURCE_DIR}/tools/perf)
  keel_add_test(tools_test
    growth_test.cpp perf_parts_test.cpp perf_test.cpp program.cpp
    ${perf}/pattern.cpp ${perf}/stopwatch.cpp)
  target_include_directories(tools_test PRIVATE ${PROJECT_SOURCE_DIR}/tools)
  target_compile_definitions(tools_test PRIVATE KEEL_PERF="$<TARGET_FILE:keel-perf>")
  add_dependencies(tools_test keel-perf)
  find_package(nlohmann_json REQUIRED)
  target_link_libraries(tools_test PRIVATE keel_test_support nlohmann_json::nlohmann_json)
  keel_test_on_model(tools_test)
endif()
