# The language, warnings and sanitizers of all that is built here.
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

if(KEEL_USE_CCACHE AND NOT DEFINED CMAKE_CXX_COMPILER_LAUNCHER)
  find_program(keel_ccache ccache NO_CACHE)
  if(keel_ccache)
    set(CMAKE_C_COMPILER_LAUNCHER ${keel_ccache})
    set(CMAKE_CXX_COMPILER_LAUNCHER ${keel_ccache})
  endif()
endif()

add_compile_options(-Wall -Wextra -Wpedantic -Wshadow -Wconversion -Wno-sign-conversion
                    -fno-semantic-interposition)
if(KEEL_WARNINGS_AS_ERRORS)
  add_compile_options(-Werror)
endif()

if(KEEL_SANITIZE)
  add_compile_options(-fsanitize=${KEEL_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${KEEL_SANITIZE})
endif()
if(KEEL_SANITIZE MATCHES "undefined")
  # The check of dynamic types opens a pipe, and so accuses sound objects in the tests that run out
  # of descriptors. The instrumentation also misleads GCC's search for uninitialised values.
  add_compile_options(-fno-sanitize=vptr $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>)
endif()
