# Runs MPI programs on the provider. Open MPI is not built with the sanitizers, so they are left out.
if(TARGET keel-fi AND TARGET keel-run AND NOT KEEL_SANITIZE)
  include(../../clients/open_mpi.cmake)
  keel_add_mpi_program(mpi_checks mpi_checks.cpp)
  if(TARGET mpi_checks)
    add_dependencies(mpi_checks keel-fi keel-run)
  endif()
  # Ranks poll and yield, so beside a busy test each message would wait for a whole time slice.
  foreach(run messages/shm messages/tcp messages/resets rma/shm rma/tcp rma/resets netpipe/shm
              netpipe/tcp hpcc/shm hpcc/tcp)
    string(REPLACE / ";" arguments ${run})
    add_test(NAME Mpi.${run}
             COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/run.sh ${PROJECT_BINARY_DIR} ${arguments})
    set_tests_properties(Mpi.${run} PROPERTIES TIMEOUT 300 SKIP_RETURN_CODE 77 RUN_SERIAL ON)
  endforeach()
endif()
