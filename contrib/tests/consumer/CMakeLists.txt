# A project of a user's, which knows Keel only as an installed package.
cmake_minimum_required(VERSION 3.22)
project(consumer LANGUAGES CXX)

find_package(keel 0.1 REQUIRED)
add_executable(hello ../../../examples/hello.cpp)
target_link_libraries(hello PRIVATE keel::keel)
