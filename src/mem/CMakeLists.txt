keel_add_unit(mem arena.cpp context_regions.cpp key.cpp packing.cpp regions.cpp remote_memory.cpp
              shared_file.cpp store_guard.cpp window.cpp)
