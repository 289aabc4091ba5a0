keel_add_unit(tcp
  acceptor.cpp address.cpp beacon.cpp connector.cpp flusher.cpp host.cpp host_port.cpp join_port.cpp
  lane.cpp link_watch.cpp liveness.cpp locator.cpp monitor.cpp paths.cpp query.cpp ranking.cpp
  reader.cpp redialer.cpp resolver.cpp sockets.cpp transport.cpp worker_port.cpp writer.cpp)
# The kernel's TCP header, which this needs, clashes with the C library's.
target_sources(keel_objects PRIVATE socket_state.cpp)
# No handler ever runs, and GCC cannot build Asio's fences with ThreadSanitizer.
target_compile_definitions(keel_objects PRIVATE BOOST_ASIO_DISABLE_FENCED_BLOCK)
