# keel_add_mpi_program(NAME SOURCE [LIBRARY...]) builds a program with Open MPI, if that is installed
# and the target does not exist yet.
function(keel_add_mpi_program name source)
  find_program(KEEL_OPEN_MPI_COMPILER NAMES mpicc.openmpi mpicc)
  execute_process(COMMAND ${KEEL_OPEN_MPI_COMPILER} --showme:incdirs OUTPUT_VARIABLE includes
                  RESULT_VARIABLE failure ERROR_QUIET)
  if(TARGET ${name} OR NOT failure EQUAL 0)
    return()
  endif()
  execute_process(COMMAND ${KEEL_OPEN_MPI_COMPILER} --showme:link OUTPUT_VARIABLE libraries)
  separate_arguments(includes UNIX_COMMAND "${includes}")
  separate_arguments(libraries UNIX_COMMAND "${libraries}")
  add_executable(${name} ${source})
  target_include_directories(${name} SYSTEM PRIVATE ${includes})
  target_compile_definitions(${name} PRIVATE OMPI_SKIP_MPICXX)
  target_compile_options(${name} PRIVATE -O0)
  target_link_libraries(${name} PRIVATE ${libraries} ${ARGN})
endfunction()
