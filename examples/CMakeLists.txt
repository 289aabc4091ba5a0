# keel_add_example(NAME) builds NAME.cpp as a user would, and makes running it a test.
function(keel_add_example name)
  add_executable(${name} ${name}.cpp)
  target_link_libraries(${name} PRIVATE keel::keel)
  if(KEEL_BUILD_TESTS)
    add_test(NAME Example.${name} COMMAND ${name})
    set_tests_properties(Example.${name} PROPERTIES TIMEOUT 120 ENVIRONMENT KEEL_TCP_INTERFACES=lo)
  endif()
endfunction()

keel_add_example(hello)
keel_add_example(manager)

add_executable(hello_c hello.c)
target_link_libraries(hello_c PRIVATE keel::keel)
if(KEEL_BUILD_TESTS)
  add_test(NAME Example.hello_c COMMAND hello_c)
  set_tests_properties(Example.hello_c PROPERTIES TIMEOUT 120 ENVIRONMENT KEEL_TCP_INTERFACES=lo)
endif()

if(KEEL_BUILD_TESTS)
  find_package(GTest REQUIRED)
  keel_add_example(recovery_test)
  target_link_libraries(recovery_test PRIVATE keel::sim GTest::gtest_main)
  target_compile_options(recovery_test PRIVATE -O0)
endif()
keel_add_example(kv_store)

# It needs a launcher, so gtest/gaspi runs it.
if(KEEL_WITH_GASPI)
  add_executable(stencil stencil.cpp)
  target_link_libraries(stencil PRIVATE keel::gaspi)
  target_compile_options(stencil PRIVATE -O0)
endif()

# They need each other, so gtest/asio runs them. Asio is too slow to compile for every sanitizer.
if(NOT KEEL_SANITIZE)
  foreach(name rpc_client rpc_server)
    add_executable(${name} ${name}.cpp)
    target_link_libraries(${name} PRIVATE keel::asio)
    target_compile_options(${name} PRIVATE -O0)
    # Boost 1.74 does not find Clang's coroutines by itself.
    target_compile_definitions(${name} PRIVATE BOOST_ASIO_HAS_CO_AWAIT BOOST_ASIO_HAS_STD_COROUTINE)
  endforeach()
endif()
