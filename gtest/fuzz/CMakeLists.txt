# Only the preset `fuzz` builds these. Each is also a test that makes a fixed number of runs.
if(NOT KEEL_SANITIZE MATCHES "fuzzer")
  return()
endif()

add_custom_target(keel_fuzzers)

function(keel_add_fuzzer name runs)
  set(program keel_fuzz_${name})
  add_executable(${program} ${name}.cpp)
  target_include_directories(${program} PRIVATE ${PROJECT_SOURCE_DIR}/gtest)
  target_link_libraries(${program} PRIVATE keel_objects)
  target_link_options(${program} PRIVATE -fsanitize=fuzzer)
  add_dependencies(keel_fuzzers ${program})
  add_test(NAME fuzz.${name}
           COMMAND ${program} -seed=1 -runs=${runs} -max_len=512 -len_control=0 -timeout=60
                   -print_funcs=0)
  set_tests_properties(fuzz.${name} PROPERTIES LABELS fuzz TIMEOUT 300)
endfunction()

keel_add_fuzzer(address 10000)
keel_add_fuzzer(bond 10000)
keel_add_fuzzer(frames 10000)
keel_add_fuzzer(handshake 10000)
keel_add_fuzzer(key 10000)
keel_add_fuzzer(shm_ring 5000)
keel_add_fuzzer(tcp_framing 5000)
