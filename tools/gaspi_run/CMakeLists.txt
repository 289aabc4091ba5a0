add_executable(gaspi_run
  address_exchange.cpp children.cpp launch_spec.cpp machine_file.cpp main.cpp options.cpp
  text_file.cpp)
target_include_directories(gaspi_run PRIVATE .. ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(gaspi_run PRIVATE keel::keel)
# It does nothing but wait.
target_compile_options(gaspi_run PRIVATE -O0)
set_target_properties(gaspi_run PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
