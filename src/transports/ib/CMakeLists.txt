if(NOT KEEL_WITH_IB)
  keel_add_unit(ib absent.cpp)
  return()
endif()
keel_add_unit(ib
  adapter.cpp qp_address.cpp completions.cpp fork.cpp interface.cpp lane.cpp send_qp.cpp rma_qp.cpp
  neighbours.cpp queue_pair.cpp receive_queue.cpp registry.cpp slots.cpp query.cpp transport.cpp
  verbs.cpp work.cpp)
target_include_directories(keel_objects SYSTEM PUBLIC ${KEEL_VERBS_INCLUDE_DIR})
