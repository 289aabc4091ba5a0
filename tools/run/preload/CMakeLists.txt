# libkeel-run.so is loaded into every process under keel-run, so it needs only the C library.
add_library(keel-run-preload MODULE use_check.cpp)
target_include_directories(keel-run-preload PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_compile_options(keel-run-preload PRIVATE -fno-exceptions -fno-sanitize=all)
target_link_options(keel-run-preload PRIVATE -fno-sanitize=all LINKER:--as-needed)
target_link_libraries(keel-run-preload PRIVATE ${CMAKE_DL_LIBS})
set_target_properties(keel-run-preload PROPERTIES OUTPUT_NAME keel-run
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/keel)
