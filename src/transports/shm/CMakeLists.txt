target_sources(keel_objects PRIVATE
  acceptor.cpp cache.cpp cma.cpp connector.cpp doorbell.cpp wireup.cpp lane.cpp
  pages.cpp peer.cpp producer.cpp quiesce.cpp segment.cpp query.cpp data_path.cpp transport.cpp)
