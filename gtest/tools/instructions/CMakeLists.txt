add_executable(keel_counted_paths EXCLUDE_FROM_ALL paths.cpp)
target_link_libraries(keel_counted_paths PRIVATE keel::keel)

# Counts mean something only for the optimised library. Other builds only tell the linter the flags.
if(CMAKE_BUILD_TYPE STREQUAL Release AND NOT KEEL_SANITIZE)
  keel_add_test(keel_instructions_test budget_test.cpp ../program.cpp)
  add_dependencies(keel_instructions_test keel_counted_paths)
else()
  add_library(keel_instructions_test OBJECT EXCLUDE_FROM_ALL budget_test.cpp)
  target_include_directories(keel_instructions_test PRIVATE ${PROJECT_SOURCE_DIR}/gtest)
  target_link_libraries(keel_instructions_test PRIVATE keel::keel GTest::gtest)
endif()
string(STRIP "${CMAKE_CXX_FLAGS}" flags)
string(MAKE_C_IDENTIFIER
  "${CMAKE_CXX_COMPILER_ID}_${CMAKE_CXX_COMPILER_VERSION}_${CMAKE_SYSTEM_PROCESSOR}${flags}" toolchain)
target_compile_definitions(keel_instructions_test PRIVATE
  KEEL_COUNTED_PATHS="$<TARGET_FILE:keel_counted_paths>"
  KEEL_BUDGETS="${CMAKE_CURRENT_SOURCE_DIR}/budgets.txt"
  KEEL_TOOLCHAIN="${toolchain}")
