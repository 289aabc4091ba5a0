// A packed spec is a sequence of zero-terminated strings. Each list starts with its length.
#include "gaspi_run/launch_spec.hpp"

#include <unistd.h>

#include <stdexcept>

#include "util/units.hpp"

namespace keel::run {
namespace {

constexpr const char* spec_format = "keel gaspi_run order 1";

[[noreturn]] void refuse_spec() {
  throw std::runtime_error("--agent got no valid order; every host needs the same gaspi_run");
}

std::string read_word(int descriptor) {
  std::string word;
  for (char letter = 0; read(descriptor, &letter, 1) == 1; word += letter) {
    if (letter == '\0') return word;
  }
  refuse_spec();
}

unsigned number_in_spec(const std::string& word) {
  const auto number = parse_number(word);
  if (!number) refuse_spec();
  return *number;
}

Words read_list(int descriptor) {
  Words words;
  const unsigned count = number_in_spec(read_word(descriptor));
  while (words.size() < count) words.push_back(read_word(descriptor));
  return words;
}

}  // namespace

std::string pack_spec(const LaunchSpec& spec) {
  Words ranks;
  for (const unsigned rank : spec.ranks) ranks.push_back(std::to_string(rank));
  std::string packed;
  const auto add = [&](const std::string& word) { packed.append(word).push_back('\0'); };
  add(spec_format);
  add(spec.directory);
  for (const Words& list : {ranks, spec.command, spec.first_command, spec.environment}) {
    add(std::to_string(list.size()));
    for (const std::string& word : list) add(word);
  }
  return packed;
}

LaunchSpec read_spec(int descriptor) {
  if (read_word(descriptor) != spec_format) refuse_spec();
  LaunchSpec spec;
  spec.directory = read_word(descriptor);
  for (const std::string& rank : read_list(descriptor)) spec.ranks.push_back(number_in_spec(rank));
  spec.command = read_list(descriptor);
  spec.first_command = read_list(descriptor);
  spec.environment = read_list(descriptor);
  if (spec.command.empty() || spec.first_command.empty()) refuse_spec();
  return spec;
}

}  // namespace keel::run
