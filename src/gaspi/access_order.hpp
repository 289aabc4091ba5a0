// Says which reads and writes to one rank need a fence to stay behind the earlier ones.
//
// A fence before every access would be right, but slow: a read would wait for the reply to the read
// before it, and over verbs a write would wait until the target had seen each notification.
// Consecutive accesses of one direction to one segment, called a run, take the same path, and a
// path keeps its order. So a fence is needed where a run begins. Over shared memory one is also
// needed inside a run, because an access that completes at once can overtake queued ones.
#pragma once

#include <optional>

#include "GASPI_types.h"

namespace keel::gaspi {

class AccessOrder {
 public:
  struct Run {
    bool operator==(const Run&) const = default;

    bool is_read = false;
    gaspi_segment_id_t segment = 0;
  };

  void set_shared_memory(bool is_shared_memory) { is_shared_memory_ = is_shared_memory; }

  /// `is_idle` says that all earlier reads and writes have completed.
  [[nodiscard]] bool needs_fence(Run run, bool is_idle) const {
    if (run != run_) return true;
    // A fence between writes never waits. One between reads may, so they get one only while an
    // earlier access may be queued.
    return is_shared_memory_ && (!run.is_read || (may_be_queued_ && !is_idle));
  }

  /// `may_be_queued` says that the access followed a fence, and did not complete at once.
  void note_access(Run run, bool may_be_queued) {
    run_ = run;
    may_be_queued_ = may_be_queued;
  }

  /// After an access that may have taken another path: an atomic, or a write with a notification.
  void end_run() { run_.reset(); }

 private:
  std::optional<Run> run_;
  bool may_be_queued_ = false;
  bool is_shared_memory_ = true;
};

}  // namespace keel::gaspi
