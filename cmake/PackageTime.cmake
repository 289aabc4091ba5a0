# What CPack decides each time that it runs, rather than when the build is configured.
if(CPACK_GENERATOR STREQUAL "DEB" AND NOT CPACK_KEEL_LIBDIR STREQUAL CPACK_KEEL_DEBIAN_LIBDIR)
  message(FATAL_ERROR "Debian has its libraries and libfabric's providers in ${CPACK_KEEL_DEBIAN_LIBDIR}"
                      ", not ${CPACK_KEEL_LIBDIR}. Configure with -DCMAKE_INSTALL_PREFIX=/usr, and "
                      "build again.")
endif()

# Only the source archive copies a directory.
if(CPACK_INSTALLED_DIRECTORIES)
  set(top ${CPACK_KEEL_SOURCE_DIR})
  file(GLOB other_builds ${top}/*/CMakeCache.txt ${top}/*/*/CMakeCache.txt)
  list(TRANSFORM other_builds REPLACE "/CMakeCache.txt$" "")
  file(GLOB hidden ${top}/.*)
  list(FILTER hidden EXCLUDE REGEX "/\\.(ci|clang-format|clang-tidy|gitignore)$")
  file(GLOB outputs ${top}/*.deb ${top}/*.tar.gz)
  set(left_out ${top}/build ${top}/_CPack_Packages ${top}/CMakeUserPresets.json ${other_builds}
               ${hidden} ${outputs})
  list(TRANSFORM left_out REPLACE "[][.+*?^$()|]" "\\\\\\0")
  list(TRANSFORM left_out REPLACE ".+" "^\\0(/|$)")
  set(CPACK_IGNORE_FILES ${left_out} "/__pycache__(/|$)" "/\\.(mypy|ruff)_cache(/|$)")
endif()
