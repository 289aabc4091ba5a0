// Monitoring a worker: its counters and those of its endpoints, their Prometheus text, and a hook
// that sees each request.
#pragma once

#include <cstddef>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "keel/export.hpp"
#include "keel/operations.hpp"
#include "keel/worker.hpp"

namespace keel {

/// The counters of one endpoint.
struct EndpointMetrics {
  Endpoint endpoint = Endpoint::none;
  /// As in `EndpointInfo`.
  std::string name{};
  std::string remote{};
  std::vector<Counter> counters{};
};

/// The counters of a worker at one moment.
struct Metrics {
  /// What tells the worker from all others, such as "5f3a09c1".
  std::string id{};
  /// From `Worker::set_name`.
  std::string name{};
  /// As `Worker::counters` gives them. They include the endpoints that have gone.
  std::vector<Counter> counters{};
  std::vector<EndpointMetrics> endpoints{};
};

/// It does not drive the worker, and is allowed wherever `Worker::info` is.
KEEL_API Result<Metrics> metrics(Worker& worker);
/// The same for one endpoint, in a time that does not depend on the others. A peer that has no
/// endpoint has no counters.
KEEL_API Result<EndpointMetrics> metrics(Worker& worker, Target target);

/// One page in Prometheus's text format, version 0.0.4.
[[nodiscard]] KEEL_API std::string to_prometheus(std::span<const Metrics> workers);

/// A request's start or its end. One that ends inside its posting call has only the second event.
struct TraceEvent {
  /// What the posting call has returned.
  Request request{};
  /// A literal, as in `PendingRequest::kind`.
  std::string_view kind{};
  /// As it was posted; any for a claimed message, and for a receive from any source.
  Target target{};
  /// The tag, handler ID or stream that was posted.
  Tag tag = 0;
  /// The size of its buffers.
  std::size_t size_bytes = 0;
  /// When its posting call ended, by the worker's clock.
  TimePoint posted_at{};
  /// The time of this event.
  TimePoint time{};
  /// Its status is `pending` at the start.
  Completion outcome{};
};

/// It runs inside any call on the worker, which refuses calls from it. It must not destroy the
/// worker. What it throws comes out of the next call that drives the worker.
using Tracer = std::function<void(const TraceEvent&)>;

/// Has `tracer` see the requests that are posted from now on. An empty one ends the tracing. An
/// earlier tracer sees no more events, not even the ends of its requests. While a tracer is set,
/// the worker's calls leave their fast paths.
KEEL_API Status set_tracer(Worker& worker, Tracer tracer);

}  // namespace keel
