keel_add_unit(rma arena.cpp key.cpp regions.cpp shared_file.cpp store_guard.cpp window.cpp)
