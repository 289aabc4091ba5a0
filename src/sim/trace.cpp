// Formats trace events.
#include "sim/trace.hpp"

#include <fmt/core.h>

#include <ostream>

namespace keel::detail::sim {
namespace {

std::string quoted(std::string_view text) {
  std::string json = "\"";
  for (const char letter : text) {
    const bool plain = letter != '"' && letter != '\\' && static_cast<unsigned char>(letter) >= ' ';
    json += plain ? std::string(1, letter) : fmt::format("\\u{:04x}", int{letter});
  }
  return json + '"';
}

std::string arguments(std::string_view detail) {
  return detail.empty() ? "" : fmt::format(R"(,"args":{{"detail":{}}})", quoted(detail));
}

}  // namespace

Trace::Trace(std::ostream& out, const Network& network) : out_(out), network_(network) {
  out_ << '[';
}

Trace::~Trace() { out_ << "\n]" << std::endl; }

void Trace::write(HostId host, char phase, std::string_view category, std::string_view name,
                  std::string_view rest) {
  const auto time_ns = network_.now().time_since_epoch().count();
  out_ << fmt::format(R"({0}{{"ts":{1}.{2:03},"pid":{3},"tid":{3},"ph":"{4}","cat":"{5}",)"
                      R"("name":{6}{7}}})",
                      std::exchange(empty_, false) ? "\n" : ",\n", time_ns / 1000, time_ns % 1000,
                      host + 1, phase, category, quoted(name), rest)
       << std::flush;
}

void Trace::add_track(HostId host) {
  write(host, 'M', "host", "process_name",
        fmt::format(R"(,"args":{{"name":{}}})", quoted(network_.name(host))));
}

void Trace::mark(HostId host, std::string_view category, std::string_view name,
                 std::string_view detail) {
  write(host, 'X', category, name, R"(,"dur":0.001)" + arguments(detail));
}

void Trace::arrow(HostId host, std::string_view id, bool start) {
  write(host, start ? 's' : 'f', "flow", "packet", fmt::format(R"(,"id":"{}","bp":"e")", id));
}

void Trace::span(HostId host, std::uint64_t id, bool start, std::string_view name,
                 std::string_view detail) {
  write(host, start ? 'b' : 'e', "operation", name,
        fmt::format(R"(,"id":{}{})", id, arguments(detail)));
}

}  // namespace keel::detail::sim
