keel_add_unit(capi
  diagnostics.cpp endpoints.cpp errors.cpp memory.cpp messages.cpp packing.cpp regions.cpp
  streams.cpp values.cpp workers.cpp worlds.cpp)
