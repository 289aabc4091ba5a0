add_executable(keel-info main.cpp)
target_include_directories(keel-info PRIVATE ..)
target_link_libraries(keel-info PRIVATE keel::keel fmt::fmt nlohmann_json::nlohmann_json)
# It only prints, and the JSON library is slow to optimise.
target_compile_options(keel-info PRIVATE -O0)
install(TARGETS keel-info)
