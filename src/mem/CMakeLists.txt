keel_add_unit(mem arena.cpp key.cpp regions.cpp shared_file.cpp store_guard.cpp window.cpp)
