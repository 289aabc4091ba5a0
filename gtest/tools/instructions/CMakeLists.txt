# Counts mean something only for the optimised library, as programs link to it.
if(NOT CMAKE_BUILD_TYPE STREQUAL Release OR KEEL_SANITIZE)
  return()
endif()

add_executable(keel_counted_paths paths.cpp)
target_link_libraries(keel_counted_paths PRIVATE keel::keel)

keel_add_test(keel_instructions_test budget_test.cpp ../program.cpp)
add_dependencies(keel_instructions_test keel_counted_paths)
string(STRIP "${CMAKE_CXX_FLAGS}" flags)
string(MAKE_C_IDENTIFIER
  "${CMAKE_CXX_COMPILER_ID}_${CMAKE_CXX_COMPILER_VERSION}_${CMAKE_SYSTEM_PROCESSOR}${flags}" toolchain)
target_compile_definitions(keel_instructions_test PRIVATE
  KEEL_COUNTED_PATHS="$<TARGET_FILE:keel_counted_paths>"
  KEEL_BUDGETS="${CMAKE_CURRENT_SOURCE_DIR}/budgets.txt"
  KEEL_TOOLCHAIN="${toolchain}")
