// The endpoints of this worker that are connecting to one listener.
#pragma once

#include <cstddef>
#include <map>
#include <string>

#include "base/list.hpp"

namespace keel::detail {

class Connector;

/// Only so many dial at a time. Thousands at once would overflow the listener's backlog and its
/// limit on pending connections, and each that is dropped costs a time-out and a new start.
struct ConnectQueue {
  static constexpr std::size_t most_under_way = 128;

  std::size_t under_way = 0;
  List<Connector> waiting;
};

/// By "host:port".
using ConnectQueues = std::map<std::string, ConnectQueue>;

}  // namespace keel::detail
