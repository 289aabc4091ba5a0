cmake_minimum_required(VERSION 3.22)
project(keel VERSION 0.2.0 LANGUAGES CXX
        DESCRIPTION "Fast communication with failure handling always on")

# The number in libkeel's soname. docs/compatibility.md says when it goes up.
set(keel_soversion 1)

include(cmake/Options.cmake)
include(cmake/Dependencies.cmake)
include(cmake/Compiler.cmake)

if(KEEL_BUILD_EXAMPLES OR KEEL_BUILD_TESTS)
  enable_language(C)
  set(CMAKE_C_STANDARD 99)
  set(CMAKE_C_EXTENSIONS OFF)
endif()
if(KEEL_BUILD_TESTS)
  enable_testing()
endif()

add_subdirectory(src)
if(KEEL_BUILD_TOOLS)
  add_subdirectory(tools)
endif()
if(KEEL_BUILD_EXAMPLES)
  add_subdirectory(examples)
endif()
if(KEEL_BUILD_TESTS)
  add_subdirectory(gtest)
endif()

if(KEEL_INSTALL)
  include(cmake/Install.cmake)
endif()
if(KEEL_INSTALL AND PROJECT_IS_TOP_LEVEL)
  include(cmake/Package.cmake)
endif()
