keel_add_test(keel_proto_test budget_test.cpp handshake_test.cpp machines_test.cpp read_policy_test.cpp)
