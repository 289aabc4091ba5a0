// An order is words that end with a zero byte. Each list starts with its length.
#include "gaspi_run/order.hpp"

#include <unistd.h>

#include <stdexcept>

#include "util/units.hpp"

namespace keel::run {
namespace {

constexpr const char* order_format = "keel gaspi_run order 1";

[[noreturn]] void refuse_order() {
  throw std::runtime_error("--agent got no valid order; every host needs the same gaspi_run");
}

std::string read_word(int descriptor) {
  std::string word;
  for (char letter = 0; read(descriptor, &letter, 1) == 1; word += letter) {
    if (letter == '\0') return word;
  }
  refuse_order();
}

unsigned number_in_order(const std::string& word) {
  const auto number = parse_number(word);
  if (!number) refuse_order();
  return *number;
}

Words read_list(int descriptor) {
  Words words;
  const unsigned count = number_in_order(read_word(descriptor));
  while (words.size() < count) words.push_back(read_word(descriptor));
  return words;
}

}  // namespace

std::string pack_order(const Order& order) {
  Words ranks;
  for (const unsigned rank : order.ranks) ranks.push_back(std::to_string(rank));
  std::string packed;
  const auto add = [&](const std::string& word) { packed.append(word).push_back('\0'); };
  add(order_format);
  add(order.directory);
  for (const Words& list : {ranks, order.command, order.first_command, order.environment}) {
    add(std::to_string(list.size()));
    for (const std::string& word : list) add(word);
  }
  return packed;
}

Order read_order(int descriptor) {
  if (read_word(descriptor) != order_format) refuse_order();
  Order order;
  order.directory = read_word(descriptor);
  for (const std::string& rank : read_list(descriptor))
    order.ranks.push_back(number_in_order(rank));
  order.command = read_list(descriptor);
  order.first_command = read_list(descriptor);
  order.environment = read_list(descriptor);
  if (order.command.empty() || order.first_command.empty()) refuse_order();
  return order;
}

}  // namespace keel::run
