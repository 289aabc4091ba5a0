keel_add_test(keel_tag_test queues_test.cpp)
