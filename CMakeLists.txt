cmake_minimum_required(VERSION 3.22)
project(keel VERSION 0.1.0 LANGUAGES CXX
        DESCRIPTION "Fast communication with failure handling always on")

option(BUILD_SHARED_LIBS "Build shared libraries" ON)
option(KEEL_BUILD_TOOLS "Build the command-line tools" ${PROJECT_IS_TOP_LEVEL})
option(KEEL_BUILD_EXAMPLES "Build the examples" ${PROJECT_IS_TOP_LEVEL})
option(KEEL_BUILD_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(KEEL_WARNINGS_AS_ERRORS "Treat compiler warnings as errors" OFF)
set(KEEL_SANITIZE "" CACHE STRING "What to pass to -fsanitize=, such as address,undefined")

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "The build type" FORCE)
endif()

include(GNUInstallDirs)
include(cmake/Compiler.cmake)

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

include(cmake/Install.cmake)
