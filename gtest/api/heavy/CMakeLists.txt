# A sanitizer would keep a real shadow of the gigabytes that these tests only pretend to have.
if(NOT KEEL_SANITIZE)
  keel_add_test(keel_api_heavy_test huge_transfer_test.cpp)
  target_link_libraries(keel_api_heavy_test PRIVATE keel_test_support)
endif()
