target_sources(keel_objects PRIVATE listening_socket.cpp reactor.cpp self/lane.cpp)
add_subdirectory(shm)
add_subdirectory(sim)
add_subdirectory(tcp)
