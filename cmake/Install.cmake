# Installs the libraries, their headers, the tools, and what find_package and pkg-config need.
# Installed files name each other by relative paths, so that the tree can be moved.
include(CMakePackageConfigHelpers)

# keel_install_binary(TARGET DIRECTORY ...) installs what loads Keel's libraries from DIRECTORY.
function(keel_install_binary target directory)
  cmake_path(ABSOLUTE_PATH directory BASE_DIRECTORY ${CMAKE_INSTALL_PREFIX} OUTPUT_VARIABLE from)
  file(RELATIVE_PATH to_libraries ${from} ${CMAKE_INSTALL_FULL_LIBDIR})
  if(BUILD_SHARED_LIBS AND NOT target STREQUAL "keel")
    set_property(TARGET ${target} APPEND PROPERTY INSTALL_RPATH "$ORIGIN/${to_libraries}")
  endif()
  # A dependency outside the system's directories is found where it was at the build.
  set_property(TARGET ${target} PROPERTY INSTALL_RPATH_USE_LINK_PATH ON)
  install(TARGETS ${target} ${ARGN} DESTINATION ${directory})
endfunction()

# keel_install_pc(NAME DESCRIPTION REQUIRES LIBS [LIBRARY name] [VERSION number] [SUBFOLDER name]).
# REQUIRES and LIBS are what a static library adds. They are not marked private, since an installed
# tree holds no shared library to fall back on.
function(keel_install_pc name description requires libs)
  set(pc_LIBRARY ${name})
  set(pc_VERSION ${PROJECT_VERSION})
  set(folder pkgconfig)
  cmake_parse_arguments(PARSE_ARGV 4 given "" "LIBRARY;VERSION;SUBFOLDER" "")
  foreach(option LIBRARY VERSION)
    if(given_${option})
      set(pc_${option} ${given_${option}})
    endif()
  endforeach()
  set(to_libraries ..)
  if(given_SUBFOLDER)
    string(APPEND folder /${given_SUBFOLDER})
    set(to_libraries ../..)
  endif()
  if(BUILD_SHARED_LIBS)
    set(requires "")
    set(libs "")
  endif()
  list(JOIN libs " " libs)
  set(here ${CMAKE_INSTALL_FULL_LIBDIR}/${folder})
  file(RELATIVE_PATH to_prefix ${here} ${CMAKE_INSTALL_PREFIX})
  file(RELATIVE_PATH to_headers ${here} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
  configure_file(${CMAKE_CURRENT_LIST_DIR}/library.pc.in ${name}.pc @ONLY)
  install(FILES ${PROJECT_BINARY_DIR}/${name}.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/${folder})
endfunction()

# What a C compiler's driver does not link by itself.
set(keel_cxx_runtime ${CMAKE_CXX_IMPLICIT_LINK_LIBRARIES})
list(FILTER keel_cxx_runtime INCLUDE REGEX "^((std)?c\\+\\+.*|m)$")
list(REMOVE_DUPLICATES keel_cxx_runtime)
list(TRANSFORM keel_cxx_runtime PREPEND -l OUTPUT_VARIABLE runtime_flags)

keel_install_binary(keel ${CMAKE_INSTALL_LIBDIR} EXPORT keel-targets)
install(TARGETS keel_sim EXPORT keel-targets)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/keel TYPE INCLUDE)
install(FILES ${PROJECT_SOURCE_DIR}/LICENSE DESTINATION ${CMAKE_INSTALL_DATAROOTDIR}/doc/keel)
if(KEEL_WITH_IB)
  # Not by its .pc file, which with --static adds the drivers of every device.
  cmake_path(GET KEEL_VERBS_LIBRARY PARENT_PATH verbs_directory)
  set(verbs_flags -libverbs)
  if(NOT verbs_directory IN_LIST CMAKE_CXX_IMPLICIT_LINK_DIRECTORIES)
    list(PREPEND verbs_flags -L${verbs_directory})
  endif()
endif()
set(keel_requires "fmt libsodium numa")
set(keel_flags ${verbs_flags} ${runtime_flags} -pthread -Wl,-z,nodelete)
keel_install_pc(keel "${PROJECT_DESCRIPTION}" "${keel_requires}" "${keel_flags}")

if(KEEL_WITH_GASPI)
  keel_install_binary(keel-gaspi ${CMAKE_INSTALL_LIBDIR} EXPORT keel-targets)
  install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/gaspi/ TYPE INCLUDE)
  set(and_pmix "")
  if(KEEL_WITH_PMIX)
    set(and_pmix ", pmix")
  endif()
  list(TRANSFORM CMAKE_DL_LIBS PREPEND -l OUTPUT_VARIABLE loader_flags)
  keel_install_pc(keel-gaspi "GASPI on Keel" "keel = ${PROJECT_VERSION}${and_pmix}" "${loader_flags}")
  # pkg-config does not search subfolders, so this hides no real GPI-2 unless the user asks for it.
  # It names no other file of Keel's, so that its folder is the only one that the user must add.
  keel_install_pc(GPI2 "GASPI on Keel, in place of GPI-2" "${keel_requires}${and_pmix}"
                  "-lkeel;${keel_flags};${loader_flags}"
                  LIBRARY keel-gaspi VERSION 1.6.0 SUBFOLDER keel-gpi2)
endif()

if(KEEL_WITH_OFI)
  keel_install_binary(keel-fi ${CMAKE_INSTALL_LIBDIR}/libfabric)
endif()

if(TARGET keel-ucp)
  # The dynamic linker does not search this folder, so the system's UCX stays in use unless the
  # user asks for this one.
  keel_install_binary(keel-ucp ${CMAKE_INSTALL_LIBDIR}/keel/ucx)
endif()

if(TARGET keel-run)
  install(TARGETS keel-run-check keel-run-redirect DESTINATION ${CMAKE_INSTALL_LIBDIR}/keel)
endif()
foreach(tool IN LISTS keel_tools)
  keel_install_binary(${tool} ${CMAKE_INSTALL_BINDIR})
endforeach()

get_target_property(keel_library_type keel TYPE)
set(keel_package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/keel)
install(EXPORT keel-targets NAMESPACE keel:: DESTINATION ${keel_package_dir})
configure_package_config_file(${CMAKE_CURRENT_LIST_DIR}/keel-config.cmake.in keel-config.cmake
                              INSTALL_DESTINATION ${keel_package_dir}
                              NO_SET_AND_CHECK_MACRO NO_CHECK_REQUIRED_COMPONENTS_MACRO)
write_basic_package_version_file(keel-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/keel-config.cmake ${PROJECT_BINARY_DIR}/keel-config-version.cmake
        DESTINATION ${keel_package_dir})
