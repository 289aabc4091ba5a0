# Installs the library, its headers, and what find_package(keel) needs.
include(CMakePackageConfigHelpers)

set(keel_package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/keel)

install(TARGETS keel keel_sim EXPORT keel-targets)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/keel TYPE INCLUDE)
install(FILES ${PROJECT_SOURCE_DIR}/LICENSE TYPE DOC)
install(EXPORT keel-targets NAMESPACE keel:: DESTINATION ${keel_package_dir})

configure_package_config_file(${CMAKE_CURRENT_LIST_DIR}/keel-config.cmake.in keel-config.cmake
                              INSTALL_DESTINATION ${keel_package_dir})
write_basic_package_version_file(keel-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/keel-config.cmake ${PROJECT_BINARY_DIR}/keel-config-version.cmake
        DESTINATION ${keel_package_dir})
