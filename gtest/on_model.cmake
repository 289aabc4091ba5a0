# Keeps the variables that describe a user's own RDMA device from the tests that run on the model.
# CTest reads it once it has listed them, since gtest_discover_tests cannot pass a list on.
set(variables DEVICES GID_INDEX MTU SERVICE_LEVEL TRAFFIC_CLASS)
list(TRANSFORM variables REPLACE "^.+$" "KEEL_IB_\\0=unset:")
if(on_model)
  set_tests_properties(${on_model} PROPERTIES ENVIRONMENT_MODIFICATION "${variables}")
endif()
