// Takes a machine file as editors save it, and refuses a line that could mean two things.
#include "gaspi_run/machine_file.hpp"

#include <arpa/inet.h>
#include <strings.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>
#include <cstring>
#include <fstream>
#include <iterator>
#include <sstream>
#include <stdexcept>

#include "gaspi/run_protocol.hpp"

namespace keel::run {
namespace {

void replace_all(std::string& text, std::string_view from, std::string_view to) {
  for (auto at = text.find(from); at != std::string::npos; at = text.find(from, at + to.size())) {
    text.replace(at, from.size(), to);
  }
}

// Host names are ASCII, so of UTF-16 only the low bytes matter.
std::string narrowed(const std::string& text) {
  const bool is_big_endian = text.starts_with("\xfe\xff");
  if (!is_big_endian && !text.starts_with("\xff\xfe")) return text;
  std::string narrow;
  for (std::size_t at = 2; at + 1 < text.size(); at += 2) {
    narrow += text[is_big_endian ? at : at + 1] == 0 ? text[is_big_endian ? at + 1 : at] : '?';
  }
  return narrow;
}

std::string plain_text(const std::string& saved) {
  std::string text = narrowed(saved);
  replace_all(text, "\xef\xbb\xbf", "");
  replace_all(text, "\xc2\xa0", " ");
  replace_all(text, "\r\n", "\n");
  replace_all(text, "\r", "\n");
  if (text.ends_with('\x1a')) text.pop_back();
  return text;
}

// A leading dash would be an option to the remote shell.
bool is_host_name(const std::string& host) {
  return !host.empty() && host.front() != '-' &&
         std::ranges::all_of(host, [](unsigned char letter) {
           return std::isalnum(letter) != 0 ||
                  std::string_view("-._:@%").find(static_cast<char>(letter)) !=
                      std::string_view::npos;
         });
}

bool add_line(const std::string& line, std::vector<std::string>& hosts) {
  std::istringstream stream(line.substr(0, line.find('#')));
  const std::vector<std::string> words(std::istream_iterator<std::string>(stream), {});
  if (words.empty()) return true;
  std::string host = words.front();
  std::optional<unsigned> count = 1;
  // An IPv6 address has more colons.
  if (std::ranges::count(host, ':') == 1 && words.size() == 1) {
    count = gaspi::parse_number(host.substr(host.find(':') + 1));
    host.erase(host.find(':'));
  } else if (words.size() == 2 && words[1].starts_with("slots=")) {
    count = gaspi::parse_number(words[1].substr(words[1].find('=') + 1));
  } else if (words.size() > 1) {
    return false;
  }
  if (!is_host_name(host) || !count || *count == 0 || *count > most_ranks - hosts.size())
    return false;
  hosts.insert(hosts.end(), *count, host);
  return true;
}

}  // namespace

std::vector<std::string> read_machine_file(const std::string& path) {
  const std::ifstream file(path, std::ios::binary);
  if (!file) throw std::runtime_error("cannot read " + path + ": " + std::strerror(errno));
  std::ostringstream saved;
  saved << file.rdbuf();
  std::istringstream text(plain_text(saved.str()));
  std::vector<std::string> hosts;
  std::string line;
  for (unsigned number = 1; std::getline(text, line); ++number) {
    if (add_line(line, hosts)) continue;
    std::ostringstream message;
    std::ranges::replace(line, '\0', '?');
    message << path << ':' << number << ": cannot read '" << line.substr(0, 80)
            << "'; a line is HOST, HOST:COUNT or HOST slots=COUNT, for 1 to " << most_ranks
            << " ranks in all";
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
