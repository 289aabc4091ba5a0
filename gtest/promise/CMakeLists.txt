# Tests in which one thread drives every worker, and so decides exactly what each has seen.
keel_add_test(keel_promise_test
  credit_test.cpp fairness_test.cpp footprint_test.cpp order_test.cpp out_of_memory_test.cpp)
target_link_libraries(keel_promise_test PRIVATE keel_test_allocator)
