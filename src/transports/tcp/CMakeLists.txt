target_sources(keel_objects PRIVATE
  acceptor.cpp address.cpp beacon.cpp connector.cpp flusher.cpp host.cpp host_port.cpp lane.cpp
  liveness.cpp locator.cpp monitor.cpp ranking.cpp reader.cpp resolver.cpp socket_state.cpp
  sockets.cpp query.cpp transport.cpp worker_port.cpp writer.cpp)
keel_add_unit(tcp_bonds join_port.cpp link_watch.cpp paths.cpp redialer.cpp)
# No handler ever runs, and GCC cannot build Asio's fences with ThreadSanitizer.
target_compile_definitions(keel_objects PRIVATE BOOST_ASIO_DISABLE_FENCED_BLOCK)
