# One unit, which the weak aliases at its end need.
add_library(keel-gaspi
  atomics.cpp backlog.cpp collective.cpp config.cpp groups.cpp launcher.cpp launcher_pmi.cpp
  launcher_pmix.cpp launcher_run.cpp launcher_slurm.cpp lifetime.cpp messages.cpp passive.cpp
  pmi_connection.cpp queues.cpp ranks.cpp reductions.cpp segments.cpp statistics.cpp threads.cpp
  transfers.cpp utilities.cpp weak.cpp)
add_library(keel::gaspi ALIAS keel-gaspi)
set_target_properties(keel-gaspi PROPERTIES
  UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0 EXPORT_NAME gaspi
  CXX_VISIBILITY_PRESET default # exports.map hides the rest
  VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}
  LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
target_include_directories(keel-gaspi PRIVATE ..
  PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include/gaspi>
         $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_include_directories(keel-gaspi SYSTEM PRIVATE ${KEEL_NUMA_INCLUDE_DIR})
target_link_libraries(keel-gaspi PRIVATE keel Threads::Threads ${KEEL_NUMA_LIBRARY} ${CMAKE_DL_LIBS})
target_link_options(keel-gaspi PRIVATE
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map LINKER:-z,nodelete)
# Only its cold paths would gain from more, and it takes half as long again to compile.
target_compile_options(keel-gaspi PRIVATE $<$<CONFIG:Release>:-O2>)

if(KEEL_WITH_PMIX)
  target_compile_definitions(keel-gaspi PRIVATE KEEL_HAS_PMIX)
  target_include_directories(keel-gaspi SYSTEM PRIVATE ${KEEL_PMIX_INCLUDE_DIRS})
  target_link_libraries(keel-gaspi PRIVATE ${KEEL_PMIX_LINK_LIBRARIES})
endif()

# Another project pays for it only by linking it.
if(NOT PROJECT_IS_TOP_LEVEL AND NOT KEEL_INSTALL)
  set_target_properties(keel-gaspi PROPERTIES EXCLUDE_FROM_ALL ON)
endif()
