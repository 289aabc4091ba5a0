// Lists the rows of the state machines.
#include "sim/coverage.hpp"

#include <fmt/core.h>

#include <unordered_map>

#include "core/endpoint/protocols.hpp"

namespace keel::detail::sim {
namespace {

struct Catalogue {
  std::vector<std::string> names;
  std::unordered_map<const void*, std::size_t> index_by_row;
};

const Catalogue& catalogue() {
  static const Catalogue all = [] {
    Catalogue made;
    for_each_machine([&]<class Protocol>(Protocol) {
      for (const auto& row : Protocol::rows) {
        made.index_by_row[&row] = made.names.size();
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
  const auto found = catalogue().index_by_row.find(step.row);
  return found == catalogue().index_by_row.end() ? std::nullopt : std::optional(found->second);
}

}  // namespace keel::detail::sim
