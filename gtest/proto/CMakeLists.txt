keel_add_test(keel_proto_test budget_test.cpp eager_test.cpp handshake_test.cpp machines_test.cpp
  messages_test.cpp read_policy_test.cpp rma_test.cpp rndv_test.cpp)
