// Names, metrics and the tracer, and the back-pressure that the metrics show.
#include "rig.h"

// What the visitor looks for, and what it has found.
typedef struct search {
  const char* name;
  int count;
  keel_metric_info_t last;  // whose texts are no longer valid
} search_t;

static void note_metric(const keel_metric_info_t* metric, void* user) {
  search_t* search = user;
  CHECK(metric->struct_size == sizeof *metric && *metric->help && *metric->worker_id);
  CHECK(strcmp(metric->worker_name, "decoder") == 0);
  CHECK(strcmp(metric->endpoint_name, metric->endpoint.id == 0 ? "" : "cache") == 0);
  if (strcmp(metric->name, search->name) != 0) return;
  ++search->count;
  search->last = *metric;
}

static search_t find_metric(keel_worker_t worker, keel_target_t target, const char* name) {
  search_t search = {.name = name};
  OK(keel_list_metrics(worker, target, note_metric, &search));
  return search;
}

static void check_page(const char* text, void* count) {
  CHECK(strstr(text, "worker=\"decoder\"} 5\n") && strstr(text, "endpoint=\"cache\""));
  CHECK(strstr(text, "worker=\"server\""));
  ++*(int*)count;
}

TEST(MetricsCarryTheNamesAndTheTrafficOfWorkersAndEndpoints) {
  const rig_t rig = start_rig();
  keel_endpoint_info_t info = {.struct_size = sizeof info};
  char longest[KEEL_MAX_NAME_BYTES + 2] = "";
  memset(longest, 'x', KEEL_MAX_NAME_BYTES + 1);
  CHECK(keel_endpoint_set_name(rig.client, rig.to_server, longest) == KEEL_INVALID_ARGUMENT);
  OK(keel_endpoint_set_name(rig.client, rig.to_server, longest + 1));
  OK(keel_endpoint_info(rig.client, rig.to_server, &info));
  CHECK(strcmp(info.name, longest + 1) == 0);

  OK(keel_worker_set_name(rig.client, "decoder"));
  OK(keel_worker_set_name(rig.server, "server"));
  OK(keel_endpoint_set_name(rig.client, rig.to_server, "cache"));
  OK(finish(rig.client, keel_send(rig.client, rig.to_server, 0, "hello", 5, NULL)));
  const search_t sent = find_metric(rig.client, rig.to_server, "message_bytes_sent");
  CHECK(sent.count == 1 && sent.last.value == 5 && !sent.last.is_gauge);
  CHECK(sent.last.endpoint.id == rig.endpoint.id);
  CHECK(find_metric(rig.client, keel_any_target(), "message_bytes_sent").count == 2);
  CHECK(find_metric(rig.client, keel_any_target(), "endpoints").last.is_gauge);

  const keel_worker_t both[] = {rig.client, rig.server};
  int pages = 0;
  OK(keel_prometheus(both, 2, check_page, &pages));
  CHECK(pages == 1);
  stop_rig(&rig);
}

typedef struct trace {
  size_t count;
  keel_trace_info_t events[4];
} trace_t;

static void note_event(const keel_trace_info_t* event, void* user) {
  trace_t* trace = user;
  CHECK(trace->count < COUNT(trace->events) && event->struct_size == sizeof *event);
  CHECK(strcmp(event->kind, "receive") == 0);
  trace->events[trace->count++] = *event;
}

TEST(ATracerSeesARequestStartAndEndUntilItIsRemoved) {
  const rig_t rig = start_rig();
  trace_t trace = {0};
  char buffer[8];
  OK(keel_set_tracer(rig.client, note_event, &trace));
  const keel_request_t request =
      keel_receive(rig.client, rig.to_server, 7, KEEL_EXACT_TAG, buffer, 8, NULL);
  OK(keel_cancel(rig.client, request));
  CHECK(finish(rig.client, request) == KEEL_CANCELLED);
  OK(keel_set_tracer(rig.client, NULL, NULL));
  OK(finish(rig.client, keel_send(rig.client, rig.to_server, 0, NULL, 0, NULL)));

  const keel_trace_info_t *start = &trace.events[0], *end = &trace.events[1];
  CHECK(trace.count == 2 && start->outcome.status == KEEL_PENDING);
  CHECK(end->outcome.status == KEEL_CANCELLED && end->request.id == request.id);
  CHECK(end->target.kind == KEEL_TARGET_ENDPOINT && end->target.value == rig.endpoint.id);
  CHECK(end->tag == 7 && end->size == 8);
  CHECK(end->posted_at_ns == start->time_ns && end->time_ns >= start->time_ns);
  stop_rig(&rig);
}

static void ignore_active(const keel_active_message_t* message, void* user) {
  (void)message, (void)user;
}

static int has_stalled(void* worker) {
  uint64_t stalls;
  OK(keel_counter(*(keel_worker_t*)worker, "credit_stalls", &stalls));
  return stalls != 0;
}

TEST(APausedSenderWaitsUntilItIsResumed) {
  rig_t rig = start_rig();
  static const char header[KEEL_MAX_ACTIVE_HEADER_BYTES];
  keel_completion_t done;
  uint64_t paused;
  OK(finish(rig.client, keel_send(rig.client, rig.to_server, 0, NULL, 0, NULL)));
  OK(keel_wait(rig.server, receive_any(rig.server, NULL, 0), PATIENCE_NS, &done));
  const keel_target_t source = keel_endpoint_target(done.message.source);
  OK(keel_on_active(rig.server, 1, ignore_active, NULL));
  OK(keel_pause_active(rig.server, source));
  OK(keel_counter(rig.server, "paused", &paused));
  CHECK(paused == 1);

  // The headers alone are more than the window of 16 MiB.
  for (int sent = 0; sent < 4096; ++sent) {
    OK(keel_release(rig.client, keel_send_active(rig.client, rig.to_server, 1, header,
                                                 sizeof header, NULL, 0, NULL)));
  }
  const keel_request_t last =
      keel_send_active(rig.client, rig.to_server, 1, NULL, 0, NULL, 0, NULL);
  OK(keel_wait_until(rig.client, has_stalled, &rig.client, PATIENCE_NS));
  CHECK(keel_test(rig.client, last, NULL) == KEEL_PENDING);
  OK(keel_resume_active(rig.server, source));
  OK(finish(rig.client, last));
  stop_rig(&rig);
}
