add_executable(keel-perf
  benchmarks.cpp main.cpp memory.cpp messages.cpp options.cpp pattern.cpp plan.cpp process.cpp report.cpp
  session.cpp stopwatch.cpp window.cpp)
target_include_directories(keel-perf PRIVATE ..)
target_link_libraries(keel-perf PRIVATE keel::keel CLI11::CLI11 fmt::fmt nlohmann_json::nlohmann_json)
# These are never timed, and their libraries are slow to optimise.
set_source_files_properties(options.cpp plan.cpp report.cpp PROPERTIES COMPILE_OPTIONS -O0)
install(TARGETS keel-perf)
