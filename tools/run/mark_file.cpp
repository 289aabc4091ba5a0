// The writers of the file are in src/util/run_mark.hpp and hooks/use_check.cpp.
#include "run/mark_file.hpp"

#include <filesystem>
#include <fstream>
#include <system_error>

#include "util/run_mark.hpp"

namespace keel::run {

MarkFile::MarkFile() {
  for (const char* directory : std::initializer_list<const char*>{std::getenv("TMPDIR"), "/tmp"}) {
    if (directory == nullptr || *directory == '\0') continue;
    // The command may change its directory.
    path_ = std::filesystem::absolute(directory) / "keel-run.XXXXXX";
    const int file = mkstemp(path_.data());
    if (file < 0) continue;
    close(file);
    setenv(run_mark_variable, path_.c_str(), 1);
    return;
  }
  throw std::system_error(errno, std::generic_category(),
                          "set TMPDIR or give --quiet, since no file can be made in /tmp");
}

MarkFile::~MarkFile() { unlink(path_.c_str()); }

bool MarkFile::shows_keel_unused() const {
  std::ifstream file(path_);
  if (!file) return false;  // The command has removed it, so nothing is known.
  std::string marks;
  std::getline(file, marks);
  const auto has = [&](RunMark mark) {
    return marks.find(static_cast<char>(mark)) != std::string::npos;
  };
  return !has(RunMark::used_keel) && (has(RunMark::rank) || !has(RunMark::launcher));
}

bool has_outer_mark_file() {
  const char* path = std::getenv(run_mark_variable);
  return path != nullptr && access(path, W_OK) == 0;
}

}  // namespace keel::run
