# Runs MPI programs on the provider. Open MPI is not built with the sanitizers, so they are left out.
if(TARGET keel-fi AND NOT KEEL_SANITIZE)
  find_program(KEEL_OPEN_MPI_COMPILER NAMES mpicc.openmpi mpicc)
  execute_process(COMMAND ${KEEL_OPEN_MPI_COMPILER} --showme:incdirs OUTPUT_VARIABLE includes
                  RESULT_VARIABLE failure ERROR_QUIET)
  if(failure EQUAL 0)
    execute_process(COMMAND ${KEEL_OPEN_MPI_COMPILER} --showme:link OUTPUT_VARIABLE libraries)
    separate_arguments(includes UNIX_COMMAND "${includes}")
    separate_arguments(libraries UNIX_COMMAND "${libraries}")
    add_executable(mpi_checks mpi_checks.cpp)
    target_include_directories(mpi_checks SYSTEM PRIVATE ${includes})
    target_compile_definitions(mpi_checks PRIVATE OMPI_SKIP_MPICXX)
    target_compile_options(mpi_checks PRIVATE -O0)
    target_link_libraries(mpi_checks PRIVATE ${libraries})
    add_dependencies(mpi_checks keel-fi)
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
