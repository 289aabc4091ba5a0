// Tells the program's tracer of the start and the end of each request.
#pragma once

#include <unordered_map>

#include "keel/metrics.hpp"
#include "proto/request.hpp"

namespace keel::detail {

class Runtime;

/// It exists only while a tracer is set.
class Tracing {
 public:
  Tracing(Runtime& runtime, Tracer tracer) : runtime_(runtime), tracer_(std::move(tracer)) {}

  /// `event` has what the posting call knows.
  [[gnu::cold]] void on_posted(Request handle, Target target, TraceEvent event) noexcept;
  void on_ended(RequestId id, const Completion& outcome) noexcept;

 private:
  void report(const TraceEvent& event) noexcept;

  Runtime& runtime_;
  Tracer tracer_;
  std::unordered_map<RequestId, TraceEvent> pending_;
};

}  // namespace keel::detail
