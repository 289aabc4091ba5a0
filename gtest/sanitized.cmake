# Sanitizers make the test programs large, and each test starts one anew. What is set here saves time
# in building and starting them, and changes no check.

if(KEEL_SANITIZE AND CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  include(CheckLinkerFlag)
  check_linker_flag(CXX -fuse-ld=lld keel_has_lld)

  # It is compiled as a test program is, since GCC refuses a header precompiled with other flags.
  file(CONFIGURE OUTPUT ${CMAKE_CURRENT_BINARY_DIR}/empty.cpp CONTENT "int main() {}\n")
  add_executable(keel_test_headers EXCLUDE_FROM_ALL ${CMAKE_CURRENT_BINARY_DIR}/empty.cpp)
  target_include_directories(keel_test_headers PRIVATE ${PROJECT_SOURCE_DIR}/include)
  target_link_libraries(keel_test_headers PRIVATE GTest::gtest)
  target_compile_options(keel_test_headers PRIVATE -O0)
  target_precompile_headers(keel_test_headers PRIVATE
    <gtest/gtest.h> <algorithm> <chrono> <deque> <fstream> <functional> <list> <map> <mutex> <random>
    <set> <thread> <unordered_map> <keel/keel.hpp>)
endif()

function(keel_speed_up_sanitized name)
  if(NOT TARGET keel_test_headers)
    return()
  endif()
  target_precompile_headers(${name} REUSE_FROM keel_test_headers)
  # Each run of GCC's garbage collector walks the whole precompiled header. The unit is KiB.
  target_compile_options(${name} PRIVATE --param=ggc-min-heapsize=1048576)
  if(keel_has_lld)
    target_link_options(${name} PRIVATE -fuse-ld=lld)
  endif()
  # The loader would otherwise relocate 20 MB of UBSan's tables.
  if(KEEL_SANITIZE MATCHES undefined)
    target_link_options(${name} PRIVATE -no-pie)
  endif()
endfunction()
