if(NOT KEEL_WITH_IB)
  keel_add_unit(ib absent.cpp)
  return()
endif()
keel_add_unit(ib
  adapter.cpp card.cpp completions.cpp fork.cpp hub.cpp lane.cpp messenger.cpp mover.cpp
  neighbours.cpp queue_pair.cpp receive_queue.cpp registry.cpp slots.cpp survey.cpp transport.cpp
  verbs.cpp work.cpp)
target_include_directories(keel_objects SYSTEM PUBLIC ${KEEL_VERBS_INCLUDE_DIR})
