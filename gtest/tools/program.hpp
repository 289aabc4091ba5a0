// Runs a command-line tool as a user would, and reads what it prints.
#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <string_view>

namespace keel::test {

class Program {
 public:
  /// Where the standard output goes. The standard error always goes to `output()`.
  enum class Output { captured, full_device, closed };

  /// `arguments` are split at spaces. The program's workers stay on loopback.
  Program(const std::string& path, const std::string& arguments, Output output = Output::captured);
  Program(const Program&) = delete;
  Program& operator=(const Program&) = delete;
  /// Kills it if it still runs.
  ~Program();

  [[nodiscard]] pid_t pid() const noexcept { return pid_; }

  /// Waits for a line of its output that holds `text`, and returns what follows that on the line.
  std::optional<std::string> await_line(std::string_view text);

  /// Waits until it and all that it started have ended. Returns its status as a shell would.
  int finish();

  /// Its standard output and standard error, so far.
  [[nodiscard]] const std::string& output() const noexcept { return output_; }

 private:
  bool read_more();

  pid_t pid_ = 0;
  int pipe_ = -1;
  std::string output_;
};

}  // namespace keel::test
