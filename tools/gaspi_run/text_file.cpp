// Reads no further than the limit, and leaves UTF-16 to `iconv`.
#include "gaspi_run/text_file.hpp"

#include <iconv.h>

#include <array>
#include <cerrno>
#include <cstdint>
#include <cstring>
#include <fstream>
#include <stdexcept>

namespace keel::run {
namespace {

std::string from_utf16(std::string saved, const std::string& path) {
  iconv_t converter = iconv_open("UTF-8", "UTF-16");
  if (reinterpret_cast<std::intptr_t>(converter) == -1)
    throw std::runtime_error(path + " is UTF-16, which this system cannot read; save it as UTF-8");
  std::string text(2 * saved.size(), '\0');
  char* input = saved.data();
  char* output = text.data();
  std::size_t input_left = saved.size();
  std::size_t output_left = text.size();
  iconv(converter, &input, &input_left, &output, &output_left);
  iconv_close(converter);
  if (input_left != 0) {
    throw std::runtime_error(path + " starts as UTF-16, but is not valid UTF-16 at byte " +
                             std::to_string(saved.size() - input_left) + "; save it as UTF-8");
  }
  text.resize(text.size() - output_left);
  return text;
}

}  // namespace

std::string read_text_file(const std::string& path, std::size_t most_mebibytes) {
  std::ifstream file(path, std::ios::binary);
  std::string saved;
  for (std::array<char, 65'536> chunk{}; file.good();) {
    file.read(chunk.data(), chunk.size());
    saved.append(chunk.data(), file.gcount());
    if (saved.size() <= most_mebibytes << 20) continue;
    throw std::runtime_error(path + " is larger than the limit of " +
                             std::to_string(most_mebibytes) + " MiB");
  }
  if (!file.eof()) throw std::runtime_error("cannot read " + path + ": " + std::strerror(errno));
  const bool is_utf16 = saved.starts_with("\xff\xfe") || saved.starts_with("\xfe\xff");
  return is_utf16 ? from_utf16(std::move(saved), path) : saved;
}

}  // namespace keel::run
