if(NOT KEEL_WITH_IB)
  return()
endif()
keel_add_test(keel_ib_choice_test
  rig.cpp impostor.cpp fallback_test.cpp limit_test.cpp partition_test.cpp qp_address_test.cpp
  query_test.cpp selection_test.cpp wrong_client_test.cpp wrong_server_test.cpp
  ../../../support/payload.cpp)
target_link_libraries(keel_ib_choice_test PRIVATE ${CMAKE_DL_LIBS})
keel_test_on_model(keel_ib_choice_test)
