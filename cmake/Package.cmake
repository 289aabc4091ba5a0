# Describes the Debian package and the source archive to CPack.
set(CPACK_VERBATIM_VARIABLES ON)
set(CPACK_GENERATOR DEB)
set(CPACK_PROJECT_CONFIG_FILE ${CMAKE_CURRENT_LIST_DIR}/PackageTime.cmake)
set(CPACK_RESOURCE_FILE_LICENSE ${PROJECT_SOURCE_DIR}/LICENSE)
set(CPACK_PACKAGE_CONTACT "The Keel project" CACHE STRING "The Maintainer of the Debian package")
set(CPACK_PACKAGE_DESCRIPTION
    "Tagged messages, active messages, remote memory access and atomics over
shared memory, TCP, InfiniBand and RoCE. This package holds the libraries,
their headers and the tools.")
set(CPACK_STRIP_FILES ON)
set(CPACK_PRE_BUILD_SCRIPTS ${CMAKE_CURRENT_LIST_DIR}/PackagePermissions.cmake)

set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION libdevel)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_SUGGESTS libboost-dev)
if(KEEL_WITH_IB)
  # libibverbs loads them at run time, and without them finds no device.
  set(CPACK_DEBIAN_PACKAGE_RECOMMENDS ibverbs-providers)
endif()
file(WRITE ${PROJECT_BINARY_DIR}/debian/triggers "activate-noawait ldconfig\n")
set(CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA ${PROJECT_BINARY_DIR}/debian/triggers)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
if(BUILD_SHARED_LIBS)
  # Lets packages that are built on this one work out that they depend on it.
  set(shlibs ${PROJECT_BINARY_DIR}/debian/shlibs)
  set(entry "keel (>= ${PROJECT_VERSION})\n")
  file(WRITE ${shlibs}
       "libkeel ${keel_soversion} ${entry}libkeel-gaspi ${PROJECT_VERSION_MAJOR} ${entry}")
  list(APPEND CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA ${shlibs})
else()
  set(CPACK_DEBIAN_PACKAGE_DEPENDS "libfmt-dev, libnuma-dev, libsodium-dev")
  if(KEEL_WITH_IB)
    string(APPEND CPACK_DEBIAN_PACKAGE_DEPENDS ", libibverbs-dev")
  endif()
  if(KEEL_WITH_GASPI AND KEEL_WITH_PMIX)
    string(APPEND CPACK_DEBIAN_PACKAGE_DEPENDS ", libpmix-dev")
  endif()
endif()

set(CPACK_SOURCE_GENERATOR TGZ)
set(CPACK_SOURCE_PACKAGE_FILE_NAME keel-${PROJECT_VERSION})

set(CPACK_KEEL_SOURCE_DIR ${PROJECT_SOURCE_DIR})
set(CPACK_KEEL_LIBDIR ${CMAKE_INSTALL_LIBDIR})
set(CPACK_KEEL_DEBIAN_LIBDIR lib/${CMAKE_LIBRARY_ARCHITECTURE})
include(CPack)
