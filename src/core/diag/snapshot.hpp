// What a worker waits for, on demand and when a request has been pending for too long.
#pragma once

#include <array>

#include "core/wireup/wireup.hpp"

namespace keel::detail {

[[nodiscard]] Snapshot take_snapshot(Wireup& wireup);

/// Does nothing unless the setting `hang_report` is on.
class HangReport {
 public:
  explicit HangReport(Wireup& wireup) : wireup_(wireup) { start(); }

 private:
  void start();
  void check();

  Wireup& wireup_;
  Timer timer_;
  std::array<TimePoint, 2> checks_{};  // the last two, the earlier first
};

}  // namespace keel::detail
