add_executable(keel-run command.cpp environment.cpp libraries.cpp main.cpp mark_file.cpp)
target_include_directories(keel-run PRIVATE .. ${PROJECT_SOURCE_DIR}/src)
set(to_libraries ../lib)
if(KEEL_INSTALL)
  file(RELATIVE_PATH to_libraries ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
endif()
target_compile_definitions(keel-run PRIVATE KEEL_VERSION="${PROJECT_VERSION}"
                                            KEEL_BINDIR_TO_LIBDIR="${to_libraries}")
# It does nothing but wait.
target_compile_options(keel-run PRIVATE -O0)
set_target_properties(keel-run PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)

add_subdirectory(hooks)
add_dependencies(keel-run keel-run-check keel-run-redirect)
