# Tests in which one thread drives every worker, and so decides exactly what each has seen.
keel_add_test(keel_promise_test
  credit_test.cpp fairness_test.cpp footprint_test.cpp order_test.cpp out_of_memory_test.cpp)
target_link_libraries(keel_promise_test PRIVATE keel_test_allocator)

keel_add_test(keel_promise_context_test
  back_pressure_test.cpp batch_test.cpp context_region_test.cpp deferred_listener_test.cpp
  early_data_test.cpp packed_payload_test.cpp placement_test.cpp)
target_link_libraries(keel_promise_context_test PRIVATE keel_test_allocator keel_test_support)
keel_test_on_model(keel_promise_context_test)
