# Finds what Keel is built with, and settles each optional part as on or off.

# keel_needs(PART WHAT CONDITION...) leaves PART out, or stops if it was asked for, unless CONDITION
# holds. WHAT names the missing thing.
function(keel_needs part what)
  if(NOT ${part} OR (${ARGN}))
    return()
  endif()
  if(NOT ${part} STREQUAL "AUTO")
    message(FATAL_ERROR "${part} is ${${part}}, which needs ${what}. Install it, add its prefix to "
                        "CMAKE_PREFIX_PATH, or pass -D${part}=OFF.")
  endif()
  message(STATUS "Keel: ${part} is off, since it needs ${what}")
  set(${part} OFF PARENT_SCOPE)
endfunction()

# keel_requires(WHAT CONDITION...) is for the library itself. One run names all that is missing.
function(keel_requires what)
  if(NOT (${ARGN}))
    set(keel_missing "${keel_missing}\n  ${what}" PARENT_SCOPE)
  endif()
endfunction()

find_package(Threads REQUIRED)
if(NOT TARGET fmt::fmt)
  find_package(fmt QUIET)
endif()
find_path(KEEL_BOOST_INCLUDE_DIR boost/asio.hpp)
find_path(KEEL_SODIUM_INCLUDE_DIR sodium.h)
find_library(KEEL_SODIUM_LIBRARY sodium)
find_path(KEEL_NUMA_INCLUDE_DIR numa.h)
find_library(KEEL_NUMA_LIBRARY numa)
set(keel_missing "")
keel_requires("fmt (Debian: libfmt-dev)" TARGET fmt::fmt)
keel_requires("Boost's headers (Debian: libboost-dev)" KEEL_BOOST_INCLUDE_DIR)
keel_requires("libsodium (Debian: libsodium-dev)" KEEL_SODIUM_INCLUDE_DIR AND KEEL_SODIUM_LIBRARY)
keel_requires("libnuma (Debian: libnuma-dev)" KEEL_NUMA_INCLUDE_DIR AND KEEL_NUMA_LIBRARY)
if(keel_missing)
  message(FATAL_ERROR "Install what Keel needs, or add its prefix to CMAKE_PREFIX_PATH:${keel_missing}")
endif()

if(KEEL_WITH_IB)
  find_path(KEEL_VERBS_INCLUDE_DIR infiniband/verbs.h)
  find_library(KEEL_VERBS_LIBRARY ibverbs)
  set(newest_verb "")
  if(EXISTS ${KEEL_VERBS_INCLUDE_DIR}/infiniband/verbs.h)
    file(STRINGS ${KEEL_VERBS_INCLUDE_DIR}/infiniband/verbs.h newest_verb REGEX "ibv_is_fork_init")
  endif()
  keel_needs(KEEL_WITH_IB "rdma-core 35 or later (Debian: libibverbs-dev)"
             KEEL_VERBS_LIBRARY AND newest_verb)
endif()

if(KEEL_WITH_OFI)
  find_path(KEEL_FABRIC_INCLUDE_DIR rdma/providers/fi_prov.h)
  find_library(KEEL_FABRIC_LIBRARY fabric)
  set(fabric_version 0)
  if(EXISTS ${KEEL_FABRIC_INCLUDE_DIR}/rdma/fabric.h)
    file(STRINGS ${KEEL_FABRIC_INCLUDE_DIR}/rdma/fabric.h lines REGEX "^#define FI_M..OR_VERSION")
    string(REGEX MATCHALL "[0-9]+" numbers "${lines}")
    list(JOIN numbers . fabric_version)
  endif()
  keel_needs(KEEL_WITH_OFI "libfabric 1.17 or later with its provider headers (Debian: libfabric-dev)"
             KEEL_FABRIC_LIBRARY AND fabric_version VERSION_GREATER_EQUAL 1.17)
endif()

if(KEEL_WITH_UCP)
  keel_needs(KEEL_WITH_UCP "shared libraries (BUILD_SHARED_LIBS)" BUILD_SHARED_LIBS)
endif()

if(KEEL_WITH_PMIX AND NOT KEEL_WITH_GASPI)
  if(NOT KEEL_WITH_PMIX STREQUAL "AUTO")
    message(FATAL_ERROR "KEEL_WITH_PMIX is ${KEEL_WITH_PMIX}, but only GASPI uses PMIx, and "
                        "KEEL_WITH_GASPI is ${KEEL_WITH_GASPI}. Change one of them.")
  endif()
elseif(KEEL_WITH_PMIX)
  find_package(PkgConfig QUIET)
  if(PkgConfig_FOUND)
    pkg_check_modules(KEEL_PMIX QUIET pmix)
  endif()
  keel_needs(KEEL_WITH_PMIX "PMIx, found through pkg-config (Debian: libpmix-dev and pkgconf)"
             PkgConfig_FOUND AND KEEL_PMIX_FOUND)
endif()

if(KEEL_BUILD_TOOLS)
  find_package(CLI11 QUIET)
  find_package(nlohmann_json QUIET)
  keel_needs(KEEL_BUILD_TOOLS "CLI11 (Debian: libcli11-dev)" TARGET CLI11::CLI11)
  keel_needs(KEEL_BUILD_TOOLS "nlohmann/json (Debian: nlohmann-json3-dev)"
             TARGET nlohmann_json::nlohmann_json)
endif()

if(KEEL_BUILD_TESTS)
  find_package(GTest QUIET)
  keel_needs(KEEL_BUILD_TESTS "GoogleTest (Debian: libgtest-dev)" TARGET GTest::gtest_main)
endif()
