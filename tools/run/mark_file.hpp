// The temporary file in which a command's processes say whether they have used Keel.
#pragma once

#include <string>

#include "util/non_movable.hpp"

namespace keel::run {

class MarkFile : NonMovable {
 public:
  /// Creates the file and names it in the environment. Throws if there is no place for it.
  MarkFile();
  ~MarkFile();

  /// True if no process has used Keel, unless the job ran only on other nodes.
  [[nodiscard]] bool shows_keel_unused() const;

 private:
  std::string path_;
};

/// True if this process runs under another keel-run on this node, which does the checking.
bool has_outer_mark_file();

}  // namespace keel::run
