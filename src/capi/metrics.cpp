// The C API: names, metrics and the tracer.
#include <vector>

#include "capi/values.hpp"

namespace keel::capi {
namespace {

// For the worker's own counters, `scope` has no endpoint.
void visit_metrics(const Metrics& worker, const EndpointMetrics& scope, keel_metric_visitor_t visit,
                   void* user) {
  for (const Counter& counter : scope.counters) {
    const keel_metric_info_t info{.struct_size = sizeof info,
                                  .name = counter.name.data(),
                                  .help = counter.help.data(),
                                  .value = counter.value,
                                  .worker_id = worker.id.c_str(),
                                  .worker_name = worker.name.c_str(),
                                  .endpoint = {number(scope.endpoint)},
                                  .endpoint_name = scope.name.c_str(),
                                  .remote = scope.remote.c_str(),
                                  .is_gauge = counter.is_gauge};
    call_back(visit, &info, user);
  }
}

keel_target_t target_to_c(Target target) noexcept {
  if (target.is_any()) return keel_any_target();
  if (target.peer() != Peer::none) return keel_peer_target(number(target.peer()));
  return keel_endpoint_target({number(target.endpoint())});
}

keel_trace_info_t trace_info(const TraceEvent& event) noexcept {
  keel_trace_info_t info{.struct_size = sizeof info,
                         .request = to_c(event.request),
                         .kind = event.kind.data(),
                         .target = target_to_c(event.target),
                         .tag = event.tag,
                         .size = event.size_bytes,
                         .posted_at_ns = event.posted_at.time_since_epoch().count(),
                         .time_ns = event.time.time_since_epoch().count(),
                         .outcome = {}};
  fill(info.outcome, event.outcome);
  return info;
}

}  // namespace

extern "C" {

KEEL_C_API keel_status_t keel_worker_set_name(keel_worker_t worker, const char* name) {
  return guard(__func__, [&] { return from_c(worker).set_name(text(name)); });
}

KEEL_C_API keel_status_t keel_endpoint_set_name(keel_worker_t worker, keel_target_t target,
                                                const char* name) {
  return guard(__func__, [&] { return from_c(worker).set_name(from_c(target), text(name)); });
}

KEEL_C_API keel_status_t keel_list_metrics(keel_worker_t worker, keel_target_t target,
                                           keel_metric_visitor_t visit, void* user) {
  return guard(__func__, [&] {
    need(visit, "the visitor is null");
    const Target wanted = from_c(target);
    const Endpoint only =
        wanted.is_any() ? Endpoint::none : from_c(worker).info(wanted).value().endpoint;
    const Metrics all = metrics(from_c(worker)).value();
    if (wanted.is_any()) visit_metrics(all, {.counters = all.counters}, visit, user);
    for (const EndpointMetrics& each : all.endpoints) {
      if (wanted.is_any() || each.endpoint == only) visit_metrics(all, each, visit, user);
    }
  });
}

KEEL_C_API keel_status_t keel_prometheus(const keel_worker_t* sources, size_t count,
                                         keel_text_visitor_t visit, void* user) {
  return guard(__func__, [&] {
    need(visit, "the visitor is null");
    std::vector<Metrics> all;
    for (const keel_worker_t each : array(sources, count))
      all.push_back(metrics(from_c(each)).value());
    call_back(visit, to_prometheus(all).c_str(), user);
  });
}

KEEL_C_API keel_status_t keel_set_tracer(keel_worker_t worker, keel_tracer_t tracer, void* user) {
  return guard(__func__, [&] {
    if (tracer == nullptr) return set_tracer(from_c(worker), {});
    return set_tracer(from_c(worker), [tracer, user](const TraceEvent& event) {
      const keel_trace_info_t info = trace_info(event);
      call_back(tracer, &info, user);
    });
  });
}

}  // extern "C"
}  // namespace keel::capi
