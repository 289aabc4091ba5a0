// Takes a machine file as editors save it, and refuses a line that could mean two things.
#include "gaspi_run/machine_file.hpp"

#include <arpa/inet.h>
#include <strings.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>
#include <iterator>
#include <sstream>
#include <stdexcept>

#include "gaspi_run/text_file.hpp"
#include "util/units.hpp"

namespace keel::run {
namespace {

// Enough for a line of 256 bytes for each of `max_ranks`.
constexpr std::size_t most_file_mebibytes = 16;
// Of a line without its comment.
constexpr std::size_t max_entry_bytes = 1024;

// Takes the first line off `text`. A line ends with LF, CR or both.
std::string_view take_line(std::string_view& text) {
  const char* const start = text.data();
  const char* const end = start + text.size();
  const char* next = start;
  while (next != end && *next != '\n' && *next != '\r') ++next;
  const std::string_view line(start, next - start);
  if (next != end && *next++ == '\r' && next != end && *next == '\n') ++next;
  text = {next, static_cast<std::size_t>(end - next)};
  return line;
}

// A line without its comment and blanks around it. Files that were joined have a byte-order mark
// at the start of each.
std::string_view entry_of(std::string_view line) {
  constexpr std::string_view byte_order_mark = "\xef\xbb\xbf";
  while (line.starts_with(byte_order_mark)) line.remove_prefix(byte_order_mark.size());
  return trimmed(line.substr(0, line.find('#')));
}

// It may have a user before it, and a zone after it.
bool is_ipv6_address(const std::string& host) {
  const std::string bare = host.substr(host.rfind('@') + 1);
  in6_addr address{};
  return inet_pton(AF_INET6, bare.substr(0, bare.find('%')).c_str(), &address) == 1;
}

// A leading dash would be an option to the remote shell.
bool is_host_name(const std::string& host) {
  const auto is_allowed = [](unsigned char letter) {
    return std::isalnum(letter) != 0 ||
           std::string_view("-._:@%").find(static_cast<char>(letter)) != std::string_view::npos;
  };
  return !host.empty() && host.front() != '-' && std::ranges::all_of(host, is_allowed) &&
         (host.find(':') == std::string::npos || is_ipv6_address(host));
}

// Returns what is wrong with the entry, or nothing if it has been added.
std::string add_entry(std::string_view entry, std::vector<std::string>& hosts) {
  if (entry.find('\0') != std::string_view::npos)
    return "it has a zero byte; save the file as UTF-8, or as UTF-16 with a byte-order mark";
  if (entry.size() > max_entry_bytes)
    return "it is longer than the limit of " + std::to_string(max_entry_bytes) + " bytes";
  if (!is_ascii(entry))
    return "it has a character that is not ASCII, such as a no-break space; type the line again";
  std::istringstream stream{std::string(entry)};
  const std::vector<std::string> words(std::istream_iterator<std::string>(stream), {});
  if (words.empty()) return {};
  std::string host = words.front();
  std::optional<unsigned> count = 1;
  const bool has_slots = words.size() == 2 && words[1].starts_with("slots=");
  // An IPv6 address has more colons.
  if (std::ranges::count(host, ':') == 1) {
    if (has_slots) return "it gives two counts; write HOST:COUNT or HOST slots=COUNT";
    count = parse_number(host.substr(host.find(':') + 1));
    host.erase(host.find(':'));
  } else if (has_slots) {
    count = parse_number(words[1].substr(words[1].find('=') + 1));
  }
  const std::string form = "a line is HOST, HOST:COUNT or HOST slots=COUNT, and ";
  if (words.size() > 1 && !has_slots) return form + "this one has further words";
  if (!is_host_name(host)) return form + "this one has no valid host";
  if (!count || *count == 0) return form + "this count is no number from 1 up";
  if (*count > max_ranks - hosts.size()) {
    return form + "the counts add up to at most " + std::to_string(max_ranks);
  }
  hosts.insert(hosts.end(), *count, host);
  return {};
}

// A question mark shows where a character is that a terminal would hide or obey.
std::string shown(std::string_view entry) {
  std::string text(entry.substr(0, 80));
  std::ranges::replace_if(
      text, [](unsigned char letter) { return std::isprint(letter) == 0 && letter != '\t'; }, '?');
  return text;
}

}  // namespace

std::vector<std::string> read_machine_file(const std::string& path) {
  const std::string text = read_text_file(path, most_file_mebibytes);
  std::string_view rest = text;
  if (rest.ends_with('\x1a')) rest.remove_suffix(1);  // DOS ends a file with it.
  std::vector<std::string> hosts;
  for (unsigned number = 1; !rest.empty(); ++number) {
    const std::string_view line = take_line(rest);
    const std::string_view entry = entry_of(line);
    if (entry.empty()) continue;
    const std::string fault = add_entry(entry, hosts);
    if (fault.empty()) continue;
    std::ostringstream message;
    message << path << ':' << number << ": cannot read '" << shown(entry) << "'; " << fault;
    throw std::runtime_error(message.str());
  }
  if (hosts.empty()) throw std::runtime_error(path + " names no host; give a line for each rank");
  return hosts;
}

bool is_this_host(const std::string& host) {
  std::array<char, HOST_NAME_MAX + 1> buffer{};
  gethostname(buffer.data(), buffer.size() - 1);
  const std::string own = buffer.data();
  const auto is = [&](const std::string& name) {
    return strcasecmp(host.c_str(), name.c_str()) == 0;
  };
  in_addr address{};
  const bool is_loopback =
      inet_pton(AF_INET, host.c_str(), &address) == 1 && host.starts_with("127.");
  return is_loopback || is("::1") || is("localhost") || is(own) || is(own.substr(0, own.find('.')));
}

}  // namespace keel::run
