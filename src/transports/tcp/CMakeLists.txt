target_sources(keel_objects PRIVATE
  acceptor.cpp address.cpp connector.cpp flusher.cpp host.cpp host_port.cpp lane.cpp locator.cpp
  reader.cpp resolver.cpp sentinel.cpp sockets.cpp survey.cpp transport.cpp writer.cpp)
# No handler ever runs, and GCC cannot build Asio's fences with ThreadSanitizer.
target_compile_definitions(keel_objects PRIVATE BOOST_ASIO_DISABLE_FENCED_BLOCK)
