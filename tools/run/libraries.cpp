// Looks for the libraries relative to the executable, so that an installed tree can be moved.
#include "run/libraries.hpp"

#include <filesystem>
#include <stdexcept>

namespace keel::run {
namespace {

namespace fs = std::filesystem;

// The dynamic linker splits at spaces and colons and expands dollar signs, and has no way to quote
// them. Open MPI hands the tool's path to a remote shell inside double quotes.
void check_characters(const std::string& path) {
  const std::size_t place = path.find_first_of(" \t\n:$`\"\\");
  if (place == std::string::npos) return;
  throw std::runtime_error("the path '" + path + "' has the character '" + path[place] +
                           "', which LD_PRELOAD or mpirun cannot carry; move Keel to a path with "
                           "no white space and none of : $ ` \" \\");
}

}  // namespace

Libraries find_libraries() {
  const fs::path tool = fs::read_symlink("/proc/self/exe");
  const fs::path installed = (tool.parent_path() / KEEL_BINDIR_TO_LIBDIR).lexically_normal();
  const fs::path use_check = "keel/libkeel-run-check.so";
  for (const fs::path& directory : {installed, tool.parent_path().parent_path() / "lib"}) {
    if (!fs::exists(directory / use_check)) continue;
    Libraries found{
        tool, directory, directory / use_check, directory / "keel/libkeel-run-redirect.so", {}, {}};
    check_characters(found.tool);
    check_characters(found.directory);
    if (const fs::path drop_in = directory / "keel/ucx/libucp.so.0"; fs::exists(drop_in)) {
      found.drop_in = drop_in;
    }
    if (fs::exists(directory / "libfabric/libkeel-fi.so")) {
      found.provider_directory = directory / "libfabric";
    }
    return found;
  }
  throw std::runtime_error("cannot find " + (installed / use_check).string() +
                           "; keep keel-run in the tree that it was installed with, and make a "
                           "symbolic link to it instead of a copy");
}

}  // namespace keel::run
