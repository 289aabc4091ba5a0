add_executable(keel-sim allocator.cpp crash_message.cpp main.cpp ../operator_new.cpp)
target_include_directories(keel-sim PRIVATE .. ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(keel-sim PRIVATE keel::sim CLI11::CLI11 fmt::fmt nlohmann_json::nlohmann_json)
# The work is all in the library, and CLI11 is slow to optimise.
set_source_files_properties(main.cpp PROPERTIES COMPILE_OPTIONS -O0)
