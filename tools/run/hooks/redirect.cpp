// An audit library (see rtld-audit(7)) that makes the dynamic linker load the drop-in wherever a
// program asks for libucp, even by an RPATH or by a full path.
//
// Preloading does that too, but loads Keel's dependencies ahead of the program's. An MPI that
// brings its own rdma-core then gets the system's libibverbs, with which its drivers do not load.
//
// This file calls no library: it would get a second copy of libc, which Valgrind cannot handle.
#include <link.h>

#include <climits>
#include <cstdint>

namespace {

// A copy, since a program may overwrite its environment.
char drop_in[PATH_MAX];  // NOLINT(modernize-avoid-c-arrays): a checked std::array calls libstdc++.

// Returns what follows the prefix, or null if the text does not start with it.
const char* after_prefix(const char* text, const char* prefix) {
  for (; *prefix != '\0'; ++prefix, ++text) {
    if (*text != *prefix) return nullptr;
  }
  return text;
}

const char* file_name(const char* path) {
  const char* name = path;
  for (; *path != '\0'; ++path) {
    if (*path == '/') name = path + 1;
  }
  return name;
}

// glibc passes a constructor the arguments of `main`.
[[gnu::constructor]] void find_drop_in(int /*argc*/, char** /*argv*/, char** environment) {
  for (; *environment != nullptr; ++environment) {
    const char* path = after_prefix(*environment, "KEELRUN_DROP_IN=");
    if (path == nullptr) continue;
    for (int index = 0; index < PATH_MAX - 1 && path[index] != '\0'; ++index) {
      drop_in[index] = path[index];
    }
    return;
  }
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): glibc's names are reserved.
[[gnu::visibility("default")]] unsigned la_version(unsigned /*version*/) { return 1; }

[[gnu::visibility("default")]] char* la_objsearch(const char* name, std::uintptr_t* /*cookie*/,
                                                  unsigned stage) {
  const bool is_ucp = after_prefix(file_name(name), "libucp.so") != nullptr;
  return stage == LA_SER_ORIG && is_ucp && drop_in[0] != '\0' ? drop_in : const_cast<char*>(name);
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
