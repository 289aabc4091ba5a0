# Unsets the variables that describe a user's own RDMA device for the tests that run on the model.
# CTest reads this file after it has listed the tests, since gtest_discover_tests cannot pass a list
# on.
set(variables DEVICES GID_INDEX MTU SERVICE_LEVEL TRAFFIC_CLASS)
list(TRANSFORM variables REPLACE "^.+$" "KEEL_IB_\\0=unset:")
if(on_model)
  set_tests_properties(${on_model} PROPERTIES ENVIRONMENT_MODIFICATION "${variables}")
endif()
