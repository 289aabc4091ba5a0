keel_add_test(shm_test
  cross_memory_test.cpp damage_test.cpp failure_test.cpp laps_test.cpp mailbox_test.cpp
  quiesce_test.cpp setup_test.cpp sleep_test.cpp
  transfer_test.cpp ../../support/payload.cpp)
