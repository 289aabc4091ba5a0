keel_add_test(shm_test
  cma_test.cpp damage_test.cpp failure_test.cpp laps_test.cpp fastbox_test.cpp
  quiesce_test.cpp wireup_test.cpp sleep_test.cpp
  transfer_test.cpp ../../support/payload.cpp)
