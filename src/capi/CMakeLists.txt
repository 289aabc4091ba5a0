keel_add_unit(capi
  batches.cpp completions.cpp diagnostics.cpp endpoints.cpp errors.cpp memory.cpp messages.cpp
  metrics.cpp packing.cpp regions.cpp streams.cpp values.cpp workers.cpp worlds.cpp)
