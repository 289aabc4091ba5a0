target_sources(keel_objects PRIVATE posted_queue.cpp unexpected_queue.cpp)
