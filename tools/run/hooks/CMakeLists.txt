# These libraries are loaded into every process under keel-run, so they must not bring the C++
# library or a sanitizer's with them.
add_library(keel-run-check MODULE use_check.cpp)
target_include_directories(keel-run-check PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(keel-run-check PRIVATE ${CMAKE_DL_LIBS})

add_library(keel-run-redirect MODULE redirect.cpp)
target_compile_options(keel-run-redirect PRIVATE -fno-builtin -fno-stack-protector)
target_link_options(keel-run-redirect PRIVATE -nostartfiles)

foreach(hook keel-run-check keel-run-redirect)
  target_compile_options(${hook} PRIVATE -fno-exceptions -fno-sanitize=all)
  target_link_options(${hook} PRIVATE -fno-sanitize=all LINKER:--as-needed)
  set_target_properties(${hook} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/keel)
endforeach()
