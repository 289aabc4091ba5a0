// Lists the rows of the state machines.
#include "sim/coverage.hpp"

#include <fmt/core.h>

#include "proto/machines.hpp"

namespace keel::detail::sim {
namespace {

struct Catalogue {
  std::vector<std::string> names;
  std::vector<std::size_t> first_row;  // by machine
};

const Catalogue& catalogue() {
  static const Catalogue all = [] {
    Catalogue made;
    for_each_machine([&]<class Protocol>(Protocol) {
      made.first_row.push_back(made.names.size());
      for (const auto& row : Protocol::rows) {
        made.names.push_back(fmt::format("{}: {}", Protocol::name, row.text));
      }
    });
    return made;
  }();
  return all;
}

}  // namespace

const std::vector<std::string>& transition_names() { return catalogue().names; }

std::optional<std::size_t> transition_index(const Step& step) {
  if (step.machine >= catalogue().first_row.size()) return std::nullopt;
  return catalogue().first_row[step.machine] + step.row;
}

}  // namespace keel::detail::sim
