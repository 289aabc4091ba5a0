target_sources(keel_objects PRIVATE
  assert.cpp bytes.cpp config.cpp crypto.cpp descriptor.cpp error.cpp log.cpp packed.cpp mapping.cpp
  network_settings.cpp peer_file.cpp rseq.cpp thread.cpp timers.cpp)
