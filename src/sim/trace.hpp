// Writes a timeline in Chrome's trace format, with one track for each host.
#pragma once

#include <cstdint>
#include <iosfwd>
#include <string_view>

#include "transports/sim/network.hpp"

namespace keel::detail::sim {

/// Each event is flushed, and the format does not insist on its closing bracket, so the trace of a
/// run that crashes can be opened too.
class Trace : NonMovable {
 public:
  Trace(std::ostream& out, const Network& network);
  ~Trace();

  void add_track(HostId host);
  void mark(HostId host, std::string_view category, std::string_view name,
            std::string_view detail = {});
  /// One end of an arrow, at the mark that was just made.
  void arrow(HostId host, std::string_view id, bool start);
  /// One end of something that takes time.
  void span(HostId host, std::uint64_t id, bool start, std::string_view name,
            std::string_view detail);

 private:
  void write(HostId host, char phase, std::string_view category, std::string_view name,
             std::string_view rest);

  std::ostream& out_;
  const Network& network_;
  bool empty_ = true;
};

}  // namespace keel::detail::sim
