// Reads a text file of bounded size.
#pragma once

#include <cstddef>
#include <string>

namespace keel::run {

/// A file that starts with UTF-16's byte-order mark comes back as UTF-8, and any other as it is.
/// It throws an exception that names the file and the cause.
std::string read_text_file(const std::string& path, std::size_t most_mebibytes);

}  // namespace keel::run
