keel_add_test(keel_rma_mapped_test
  ../../failure/process.cpp flush_memory_test.cpp footprint_test.cpp guarded_copy_test.cpp
  ordinary_user_test.cpp revocation_test.cpp rseq_test.cpp)
target_link_libraries(keel_rma_mapped_test PRIVATE keel_test_support)
if(KEEL_SANITIZE)
  target_compile_definitions(keel_rma_mapped_test PRIVATE KEEL_SANITIZED)
endif()
# The same promises hold where glibc registers no rseq area, and Keel registers its own.
add_test(NAME rma.own_rseq
         COMMAND keel_rma_mapped_test --gtest_filter=GuardedCopy.*:*Revocation.*:Rseq.*)
set_tests_properties(rma.own_rseq PROPERTIES
                     TIMEOUT 300 ENVIRONMENT GLIBC_TUNABLES=glibc.pthread.rseq=0)
