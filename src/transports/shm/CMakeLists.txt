target_sources(keel_objects PRIVATE
  acceptor.cpp barrier.cpp cache.cpp cross_memory.cpp connector.cpp doorbell.cpp handover.cpp lane.cpp
  pages.cpp peer.cpp producer.cpp quiesce.cpp segment.cpp query.cpp traffic.cpp transport.cpp)
