# These tests map the same few pages over gigabytes, and a sanitizer would allocate shadow memory
# for all of that range.
if(NOT KEEL_SANITIZE)
  keel_add_test(keel_api_heavy_test huge_transfer_test.cpp)
  target_link_libraries(keel_api_heavy_test PRIVATE keel_test_support)
endif()
