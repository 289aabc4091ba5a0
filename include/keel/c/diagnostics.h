// The C API's view inside: settings, transports, counters, pending requests and the log. Include
// keel/keel.h instead.
//
// A call that lists things passes each to `visit` before it returns. What a visitor gets lasts
// until it returns. Later releases may append fields to it, and `struct_size` tells how many bytes
// the library has filled in.
#ifndef KEEL_C_DIAGNOSTICS_H
#define KEEL_C_DIAGNOSTICS_H

#include "keel/c/types.h"

#ifdef __cplusplus
extern "C" {
#endif
// NOLINTBEGIN(readability-identifier-naming, modernize-*): this is C

typedef struct keel_setting_info {
  size_t struct_size;
  const char* name;
  const char* variable;
  const char* value;
  const char* default_value;
  const char* accepts;
  const char* help;
  const char* source;  ///< "default", "environment" or "code".
} keel_setting_info_t;
typedef void (*keel_setting_visitor_t)(const keel_setting_info_t* setting, void* user);
KEEL_C_API keel_status_t keel_list_settings(keel_context_t context, keel_setting_visitor_t visit,
                                            void* user);

/// A transport, or one of its devices, which follow it.
typedef struct keel_transport_info {
  size_t struct_size;
  const char* name;
  const char* device;  ///< Null for the transport itself.
  const char* reason;  ///< Why it is usable or not.
  int usable;
} keel_transport_info_t;
typedef void (*keel_transport_visitor_t)(const keel_transport_info_t* transport, void* user);
KEEL_C_API keel_status_t keel_list_transports(keel_context_t context,
                                              keel_transport_visitor_t visit, void* user);

typedef struct keel_numa_node_info {
  size_t struct_size;
  uint64_t memory_bytes;
  const int* cpus;
  size_t cpu_count;
  int32_t id;
} keel_numa_node_info_t;
typedef void (*keel_numa_node_visitor_t)(const keel_numa_node_info_t* node, void* user);
KEEL_C_API keel_status_t keel_list_numa_nodes(keel_numa_node_visitor_t visit, void* user);

typedef void (*keel_counter_visitor_t)(const char* name, uint64_t value, void* user);
KEEL_C_API keel_status_t keel_list_counters(keel_worker_t worker, keel_counter_visitor_t visit,
                                            void* user);
KEEL_C_API keel_status_t keel_counter(keel_worker_t worker, const char* name, uint64_t* value);

/// A request that has no outcome yet, as `keel::PendingRequest` describes it.
typedef struct keel_request_info {
  size_t struct_size;
  keel_request_t request;
  const char* kind;
  const char* state;
  const char* waits_for;
  const char* remote;
  keel_endpoint_t endpoint;
  uint64_t tag;
  uint64_t mask;
  size_t remaining_bytes;
  int64_t age_ns;
  keel_peer_t peer;
} keel_request_info_t;
typedef void (*keel_request_visitor_t)(const keel_request_info_t* request, void* user);
KEEL_C_API keel_status_t keel_list_requests(keel_worker_t worker, keel_request_visitor_t visit,
                                            void* user);

/// A message that is here, and that the program has not received.
typedef struct keel_message_info {
  size_t struct_size;
  keel_envelope_t message;
  const char* remote;
  uint64_t flags;  ///< `KEEL_RENDEZVOUS`, `KEEL_CLAIMED`.
  int64_t age_ns;
} keel_message_info_t;
typedef void (*keel_message_visitor_t)(const keel_message_info_t* message, void* user);
KEEL_C_API keel_status_t keel_list_messages(keel_worker_t worker, keel_message_visitor_t visit,
                                            void* user);

KEEL_C_API keel_status_t keel_list_endpoints(keel_worker_t worker, keel_endpoint_handler_t visit,
                                             void* user);

/// The last three lists as one text for people, with up to `most_lines` of each.
typedef void (*keel_text_visitor_t)(const char* text, void* user);
KEEL_C_API keel_status_t keel_dump(keel_worker_t worker, size_t most_lines,
                                   keel_text_visitor_t visit, void* user);

/// One of the connections under an endpoint. See `keel::LaneInfo`.
typedef struct keel_lane_info {
  size_t struct_size;
  const char* transport;
  const char* remote;
  const char* state;  ///< "connecting", "active", "standby" or "stalled".
  uint64_t bytes_sent;
  uint64_t bytes_received;
} keel_lane_info_t;
typedef void (*keel_lane_visitor_t)(const keel_lane_info_t* lane, void* user);
KEEL_C_API keel_status_t keel_list_lanes(keel_worker_t worker, keel_target_t target,
                                         keel_lane_visitor_t visit, void* user);

enum keel_log_level { KEEL_LOG_WARNING = 1, KEEL_LOG_INFO = 2, KEEL_LOG_DEBUG = 3 };
/// It runs on any thread, one call at a time, and must not call a worker.
typedef void (*keel_log_sink_t)(int32_t level, const char* message, void* user);
/// Sends the whole process's log to `sink`, or if that is null to the standard error stream.
KEEL_C_API keel_status_t keel_set_log_sink(keel_log_sink_t sink, void* user);

// NOLINTEND(readability-identifier-naming, modernize-*)
#ifdef __cplusplus
}
#endif

#endif
