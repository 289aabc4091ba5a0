target_sources(keel_objects PRIVATE match_tree.cpp posted_queue.cpp unexpected_queue.cpp)
