// The C API as a program uses it.
#include <poll.h>

#include "rig.h"

TEST(TaggedMessagesCarryListsAndImmediateData) {
  const rig_t rig = start_rig();
  char one[] = "scatter", two[] = "gather", head[3], tail[16] = "";
  const keel_piece_t from[] = {{one, 7}, {NULL, 0}, {two, 7}}, to[] = {{head, 3}, {tail, 16}};
  const keel_request_t got = keel_receive(rig.server, keel_any_target(), 0x10, 0xf0, (void*)to, 2,
                                          KEEL_PARAMS(keel_op_params_t, .flags = KEEL_LIST));
  const keel_op_params_t* with = KEEL_PARAMS(
      keel_op_params_t, .flags = KEEL_LIST | KEEL_IMMEDIATE | KEEL_SYNCHRONOUS, .immediate = 42);
  const keel_request_t sent = keel_send(rig.client, rig.to_server, 0x17, from, 3, with);
  CHECK(sent.status == KEEL_PENDING);
  OK(finish(rig.client, sent));
  keel_completion_t done;
  OK(keel_wait(rig.server, got, PATIENCE_NS, &done));
  CHECK(memcmp(head, "sca", 3) == 0 && strcmp(tail, "ttergather") == 0);
  CHECK(done.message.tag == 0x17 && done.message.length == 14 && done.message.peer == KEEL_NO_PEER);
  CHECK(done.message.flags == KEEL_IMMEDIATE && done.message.immediate == 42);

  OK(finish(rig.server,
            keel_send(rig.server, keel_endpoint_target(done.message.source), 1, one, 7, NULL)));
  CHECK(keel_wait(rig.client, receive_any(rig.client, head, 3), PATIENCE_NS, &done) ==
        KEEL_TRUNCATED);
  CHECK(done.message.length == 7 && done.message.flags == 0);
  stop_rig(&rig);
}

TEST(PeersOfTheTableAreProbedAndClaimed) {
  const rig_t rig = start_rig();
  char address[KEEL_SHORT_ADDRESS_BYTES], copy[sizeof address], text[4];
  size_t size;
  keel_peer_t self;
  CHECK(keel_short_address(rig.client, NULL, 0, &size) == KEEL_TRUNCATED && size == sizeof address);
  OK(keel_short_address(rig.client, address, sizeof address, &size));
  OK(keel_insert(rig.client, address, size, &self));
  OK(keel_lookup(rig.client, self, copy, sizeof copy, &size));
  CHECK(memcmp(address, copy, size) == 0);

  const keel_target_t me = keel_peer_target(self);
  keel_envelope_t message;
  keel_claim_t claim;
  CHECK(keel_probe(rig.client, me, 5, KEEL_EXACT_TAG, &message, &claim) == KEEL_PENDING);
  OK(finish(rig.client, keel_send(rig.client, me, 5, "abc", 4, NULL)));
  while (keel_probe(rig.client, me, 5, KEEL_EXACT_TAG, &message, NULL) == KEEL_PENDING) {
    OK(keel_wait_event(rig.client, PATIENCE_NS));
  }
  CHECK(message.peer == self && message.length == 4);
  OK(keel_probe(rig.client, me, 5, KEEL_EXACT_TAG, &message, &claim));
  CHECK(keel_probe(rig.client, me, 5, KEEL_EXACT_TAG, &message, NULL) == KEEL_PENDING);
  OK(finish(rig.client, keel_receive_claimed(rig.client, claim, text, sizeof text, NULL)));
  CHECK(strcmp(text, "abc") == 0);
  stop_rig(&rig);
}

typedef struct seen {
  keel_worker_t worker;
  int count;
  keel_status_t status;
  uint64_t flags;
  keel_claim_t claim;
  char text[64];
} seen_t;

static void keep_message(const keel_active_message_t* message, void* user) {
  seen_t* seen = user;
  CHECK(message->struct_size == sizeof *message);
  memcpy(seen->text, message->header, message->header_size);
  seen->flags = message->flags;
  OK(keel_keep(seen->worker, message, &seen->claim));
  ++seen->count;
}

TEST(ActiveMessagesCanBeKeptReceivedAndDeclined) {
  const rig_t rig = start_rig();
  seen_t seen = {.worker = rig.server};
  const void* payload;
  size_t size;
  OK(keel_on_active(rig.server, 3, keep_message, &seen));
  OK(finish(rig.client, keel_send_active(rig.client, rig.to_server, 3, "h", 2, "body", 5, NULL)));
  await_count(rig.server, &seen.count);
  CHECK(strcmp(seen.text, "h") == 0 && seen.flags == 0);
  seen.count = 0;  // before a call on the server, whose lock orders it with the next handler
  OK(keel_payload(rig.server, seen.claim, &payload, &size));
  CHECK(size == 5 && strcmp(payload, "body") == 0);

  const keel_op_params_t* synchronous = KEEL_PARAMS(keel_op_params_t, .flags = KEEL_SYNCHRONOUS);
  const keel_request_t sent =
      keel_send_active(rig.client, rig.to_server, 3, "h", 2, "body", 5, synchronous);
  await_count(rig.server, &seen.count);
  CHECK(seen.flags == KEEL_RENDEZVOUS);
  OK(keel_discard(rig.server, seen.claim));
  CHECK(finish(rig.client, sent) == KEEL_DECLINED);
  OK(keel_on_active(rig.server, 3, NULL, NULL));
  CHECK(finish(rig.client, keel_send_active(rig.client, rig.to_server, 3, NULL, 0, NULL, 0,
                                            synchronous)) == KEEL_NO_HANDLER);
  stop_rig(&rig);
}

static keel_key_t key_of(keel_worker_t worker, keel_region_t region) {
  char packed[512];
  size_t size;
  keel_key_t key;
  OK(keel_pack_key(worker, region, packed, sizeof packed, &size));
  OK(keel_unpack_key(packed, size, &key));
  return key;
}

TEST(RemoteMemoryIsWrittenReadAndUpdatedWithinItsRights) {
  const rig_t rig = start_rig();
  keel_region_t region;
  OK(keel_allocate(rig.server, 4096, NULL, &region));
  keel_key_t key = key_of(rig.server, region);
  const double half = 0.5;
  const keel_signal_params_t* signal =
      KEEL_PARAMS(keel_signal_params_t, .offset = 8, .update = {.operand = UINT64_C(1) << 40});
  OK(finish(rig.client, keel_put(rig.client, rig.to_server, &key, 0, &half, 8,
                                 KEEL_PARAMS(keel_op_params_t, .signal = signal))));
  OK(keel_fence(rig.client, rig.to_server));
  keel_atomic_t add = {.op = KEEL_ATOMIC_ADD, .type = KEEL_FLOAT64};
  memcpy(&add.operand, &half, 8);
  double before = 0, after = 0;
  OK(finish(rig.client, keel_atomic(rig.client, rig.to_server, &key, 0, &add, &before, NULL)));
  OK(finish(rig.client, keel_get(rig.client, rig.to_server, &key, 0, &after, 8, NULL)));
  OK(finish(rig.client, keel_flush(rig.client, keel_any_target(), NULL)));
  void* memory;
  size_t size;
  OK(keel_region_memory(rig.server, region, &memory, &size));
  CHECK(before == 0.5 && after == 1.0 && size == 4096);
  CHECK(((uint64_t*)memory)[1] == UINT64_C(1) << 40);

  uint64_t length;
  uint32_t rights;
  OK(keel_register_memory(rig.server, &before, 8,
                          KEEL_PARAMS(keel_region_params_t, .denied_rights = KEEL_RIGHT_WRITE),
                          &region));
  key = key_of(rig.server, region);
  OK(keel_key_info(&key, &length, &rights));
  CHECK(length == 8 && rights == (KEEL_RIGHT_READ | KEEL_RIGHT_ATOMIC));
  CHECK(keel_put(rig.client, rig.to_server, &key, 0, &half, 8, NULL).status == KEEL_ACCESS_DENIED);
  stop_rig(&rig);
}

static int admit(const keel_applicant_t* applicant, void* user) {
  (void)user;
  CHECK(applicant->struct_size == sizeof *applicant);
  return strlen(applicant->remote) > 0 && applicant->greeting_size == 2;
}

static void note_disconnect(const keel_endpoint_info_t* info, void* user) {
  seen_t* seen = user;
  seen->status = info->error;
  ++seen->count;
}

TEST(AListenerChoosesItsClientsAndAFailureIsExplained) {
  const rig_t rig = start_rig();
  keel_listener_t listener;
  uint16_t port;
  char where[32];
  OK(keel_listen(rig.server, "127.0.0.1:0",
                 KEEL_PARAMS(keel_listen_params_t, .handler = admit, .key = "k", .key_size = 1),
                 &listener));
  OK(keel_listener_port(rig.server, listener, &port));
  snprintf(where, sizeof where, "127.0.0.1:%d", port);
  keel_connect_params_t params = {sizeof params, .key = "k", .key_size = 1, .greeting = "hi"};
  keel_endpoint_t endpoint;
  for (; params.greeting_size <= 2; params.greeting_size += 2) {
    OK(keel_connect(rig.client, where, &params, &endpoint));
    CHECK(finish(rig.client, keel_connected(rig.client, keel_endpoint_target(endpoint), NULL)) ==
          (params.greeting_size == 2 ? KEEL_OK : KEEL_REJECTED));
  }

  seen_t seen = {.count = 0};
  keel_endpoint_info_t info = {.struct_size = sizeof info};
  OK(finish(rig.client, keel_close(rig.client, keel_endpoint_target(endpoint),
                                   KEEL_PARAMS(keel_op_params_t, .flags = KEEL_FORCE))));
  OK(keel_on_disconnect(rig.client, note_disconnect, &seen));
  OK(keel_worker_destroy(rig.server));
  await_count(rig.client, &seen.count);
  OK(keel_endpoint_info(rig.client, rig.to_server, &info));
  CHECK(seen.status == KEEL_PEER_FAILED && info.state == KEEL_ENDPOINT_FAILED);
  CHECK(strcmp(info.transport, "shm") == 0 && info.error_message[0] != '\0');
  CHECK(finish(rig.client, keel_send(rig.client, rig.to_server, 0, NULL, 0, NULL)) == info.error);
  CHECK(strstr(keel_last_error(), "keel_send: ") && strstr(keel_last_error(), info.error_message));
  CHECK(strcmp(keel_status_name(info.error), "peer_failed") == 0);
  CHECK(strstr(keel_status_message(info.error), "peer") && *keel_status_message(-1));
  CHECK(*keel_status_name(-1) && strchr(keel_version(), '.'));
  stop_rig(&rig);
}

TEST(AnInfoFromAnotherReleaseTellsHowMuchWasFilledIn) {
  const rig_t rig = start_rig();
  keel_endpoint_info_t roomy[2] = {{.struct_size = sizeof *roomy + 8}};
  OK(keel_endpoint_info(rig.client, rig.to_server, roomy));
  CHECK(roomy->struct_size == sizeof *roomy);
  roomy->struct_size = 16;
  OK(keel_endpoint_info(rig.client, rig.to_server, roomy));
  CHECK(roomy->struct_size == 16);
  stop_rig(&rig);
}

static void note_completion(const keel_completion_t* completion, void* user) {
  seen_t* seen = user;
  seen->status = completion->status;
  ++seen->count;
}

static void destroy_worker(const keel_completion_t* completion, void* user) {
  seen_t* seen = user;
  CHECK(keel_worker_destroy(seen->worker) ==
        (completion->status == KEEL_ABORTED ? KEEL_INVALID_ARGUMENT : KEEL_OK));
  ++seen->count;
}

TEST(RequestsEndOnceByCancelDeadlineOrDestruction) {
  const rig_t rig = start_rig();
  seen_t seen = {.worker = rig.client};
  keel_request_t request = receive_any(rig.client, NULL, 0);
  CHECK(keel_test(rig.client, request, NULL) == KEEL_PENDING);
  CHECK(keel_wait(rig.client, request, 1000, NULL) == KEEL_PENDING);
  OK(keel_on_complete(rig.client, request, note_completion, &seen));
  OK(keel_cancel(rig.client, request));
  CHECK(seen.count == 0);
  await_count(rig.client, &seen.count);
  CHECK(seen.status == KEEL_CANCELLED);

  int64_t now;
  OK(keel_now(rig.client, &now));
  request = keel_receive(rig.client, rig.to_server, 0, 0, NULL, 0,
                         KEEL_PARAMS(keel_op_params_t, .deadline_ns = now + 1000));
  CHECK(finish(rig.client, request) == KEEL_TIMED_OUT);

  OK(keel_on_complete(rig.client, receive_any(rig.client, NULL, 0), destroy_worker, &seen));
  OK(keel_on_complete(rig.client, keel_flush(rig.client, rig.to_server, NULL), destroy_worker,
                      &seen));
  while (keel_progress(rig.client, NULL) == KEEL_OK) continue;
  CHECK(seen.count == 3);
  stop_rig(&rig);
}

TEST(AForeignLoopSleepsOnTheDescriptor) {
  const rig_t rig = start_rig();
  struct pollfd watched = {.events = POLLIN};
  OK(keel_descriptor(rig.client, &watched.fd));
  while (keel_arm(rig.client) == KEEL_PENDING) OK(keel_progress(rig.client, NULL));
  OK(keel_wake(rig.client));
  CHECK(poll(&watched, 1, 60000) == 1);
  CHECK(keel_arm(rig.client) == KEEL_PENDING);
  stop_rig(&rig);
}

// Each visitor adds to a text.
#define NOTE(...) snprintf((char*)user + strlen(user), 8192 - strlen(user), __VA_ARGS__)
static void note_setting(const keel_setting_info_t* each, void* user) {
  CHECK(each->struct_size == sizeof *each);
  NOTE("%s=%s by %s;", each->variable, each->value, each->source);
}
static void note_transport(const keel_transport_info_t* each, void* user) {
  CHECK(each->struct_size == sizeof *each);
  NOTE("%s/%s=%d;", each->name, each->device ? each->device : "", each->usable);
}
static void note_node(const keel_numa_node_info_t* each, void* user) {
  CHECK(each->struct_size == sizeof *each);
  NOTE("node %d;", each->id);
}
static void note_counter(const char* name, uint64_t value, void* user) {
  NOTE("%s=%d;", name, (int)value);
}
static void note_request(const keel_request_info_t* each, void* user) {
  CHECK(each->struct_size == sizeof *each);
  NOTE("%s %s %d;", each->kind, each->state, (int)each->tag);
}
static void note_message(const keel_message_info_t* each, void* user) {
  CHECK(each->struct_size == sizeof *each);
  NOTE("message of %d;", (int)each->message.length);
}
static void note_endpoint(const keel_endpoint_info_t* each, void* user) {
  CHECK(each->struct_size == sizeof *each);
  NOTE("endpoint on %s;", each->transport);
}
static void note_lane(const keel_lane_info_t* each, void* user) {
  CHECK(each->struct_size == sizeof *each);
  NOTE("%s lane on %s has sent %d;", each->state, each->transport, each->bytes_sent >= 3);
}
static void note_text(const char* text, void* user) { NOTE("dump: %s", text); }
static void note_log(int32_t level, const char* text, void* user) {
  NOTE("log %d %s", level, text);
}

TEST(DiagnosticsShowWhatIsInside) {
  const rig_t rig = start_rig();
  char text[8192] = "";
  keel_envelope_t message;
  CHECK(keel_receive(rig.server, keel_any_target(), 9, KEEL_EXACT_TAG, NULL, 0, NULL).id != 0);
  OK(finish(rig.client, keel_send(rig.client, rig.to_server, 1, "abc", 3, NULL)));
  while (keel_probe(rig.server, keel_any_target(), 0, 0, &message, NULL) == KEEL_PENDING) {
    keel_wait_event(rig.server, SECOND_NS / 100);
  }
  OK(keel_list_settings(rig.context, note_setting, text));
  OK(keel_list_transports(rig.context, note_transport, text));
  OK(keel_list_numa_nodes(note_node, text));
  OK(keel_list_counters(rig.server, note_counter, text));
  OK(keel_list_requests(rig.server, note_request, text));
  OK(keel_list_messages(rig.server, note_message, text));
  OK(keel_list_endpoints(rig.server, note_endpoint, text));
  OK(keel_list_lanes(rig.client, rig.to_server, note_lane, text));
  OK(keel_dump(rig.server, 10, note_text, text));
  const char* const expected[] = {"KEEL_TCP_INTERFACES=lo by code;",
                                  "tcp/=1;",
                                  "tcp/lo=1;",
                                  "node ",
                                  "requests=1;",
                                  "receive posted 9;",
                                  "message of 3;",
                                  "endpoint on shm;",
                                  "active lane on shm has sent 1;",
                                  "dump: worker"};
  for (size_t index = 0; index < COUNT(expected); ++index) {
    check_at(text, __LINE__, expected[index], strstr(text, expected[index]) != NULL);
  }
  stop_rig(&rig);

  const keel_setting_t settings[] = {{"log_level", "debug"}, {"peer_timeout", "soon"}};
  keel_context_params_t params = {sizeof params, settings, 2};
  keel_context_t context;
  keel_worker_t worker;
  keel_listener_t listener;
  CHECK(keel_context_create(&params, &context) == KEEL_INVALID_ARGUMENT && context.id == 0);
  CHECK(strstr(keel_last_error(), "soon"));
  params.setting_count = 1;
  text[0] = '\0';
  OK(keel_set_log_sink(note_log, text));
  OK(keel_context_create(&params, &context));
  OK(keel_worker_create(context, NULL, &worker));
  OK(keel_context_destroy(context));
  OK(keel_listen(worker, "127.0.0.1:0", NULL, &listener));
  OK(keel_worker_destroy(worker));
  OK(keel_set_log_sink(NULL, NULL));
  CHECK(strstr(text, "log "));
}

static void destroy_world(const keel_completion_t* completion, void* world) {
  (void)completion;
  CHECK(keel_world_destroy(*(keel_world_t*)world) == KEEL_INVALID_ARGUMENT);
}

TEST(ASimulatedPartitionFailsAReceiveInVirtualTime) {
  keel_world_t world;
  keel_worker_t client, server;
  keel_listener_t listener;
  keel_endpoint_t endpoint;
  int64_t start, end;
  OK(keel_world_create(1, NULL, &world));
  OK(keel_world_add_worker(world, "client", NULL, &client));
  OK(keel_world_add_worker(world, "server", NULL, &server));
  OK(keel_listen(server, "server:1", NULL, &listener));
  OK(keel_connect(client, "server:1", NULL, &endpoint));
  const keel_target_t target = keel_endpoint_target(endpoint);
  OK(keel_on_complete(client, keel_connected(client, target, NULL), destroy_world, &world));
  OK(keel_world_run(world, KEEL_FOREVER));
  OK(keel_now(client, &start));
  OK(keel_world_partition(world, client, server));
  CHECK(finish(client, keel_receive(client, target, 0, 0, NULL, 0, NULL)) == KEEL_PEER_FAILED);
  OK(keel_now(client, &end));
  CHECK(end - start > SECOND_NS);

  OK(keel_world_heal(world, client, server));
  OK(keel_world_restart(world, server));
  OK(keel_listen(server, "server:1", NULL, &listener));
  OK(keel_connect(client, "server:1", NULL, &endpoint));
  OK(finish(client, keel_connected(client, keel_endpoint_target(endpoint), NULL)));
  CHECK(keel_worker_destroy(client) == KEEL_INVALID_ARGUMENT);
  OK(keel_world_destroy(world));
  CHECK(keel_progress(client, NULL) == KEEL_INVALID_ARGUMENT);
}
