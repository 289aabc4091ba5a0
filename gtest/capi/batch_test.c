// Batches, plain and prepared, and their notifications.
#include "rig.h"

#define NOTIFY(handler, text)                                                          \
  KEEL_PARAMS(keel_op_params_t,                                                        \
              .notification = KEEL_PARAMS(keel_notification_params_t, .id = (handler), \
                                          .header = (text), .header_size = sizeof(text)))

// Two regions of the server, and what they held when the last notification came.
typedef struct store {
  char memory[2][9];
  char seen[2][9];
  keel_key_t keys[2];
  int notifications;
} store_t;

static void note_notification(const keel_active_message_t* message, void* user) {
  store_t* store = user;
  CHECK(message->header_size == 5 && memcmp(message->header, "done", 5) == 0);
  memcpy(store->seen, store->memory, sizeof store->seen);
  ++store->notifications;
}

static void open_store(const rig_t* rig, store_t* store) {
  *store = (store_t){.memory = {"abcdefgh", "ABCDEFGH"}};
  for (size_t each = 0; each < 2; ++each) {
    keel_region_t region;
    OK(keel_context_register_memory(rig->context, store->memory[each], 8, NULL, &region));
    store->keys[each] = unpack_context_key(rig->context, region);
  }
  OK(keel_on_active(rig->server, 3, note_notification, store));
}

TEST(ABatchMovesBlocksOfSeveralRegionsAndThenNotifies) {
  const rig_t rig = start_rig();
  store_t store;
  char text[] = "123456";
  keel_completion_t done;
  open_store(&rig, &store);
  keel_block_t blocks[] = {{text, 2, &store.keys[0], 6},
                           {text + 2, 3, &store.keys[1], 1},
                           {text + 5, 1, &store.keys[0], 0}};
  const keel_request_t put =
      keel_put_batch(rig.client, rig.to_server, blocks, 3, NOTIFY(3, "done"));
  OK(keel_wait(rig.client, put, PATIENCE_NS, &done));
  await_count(rig.server, &store.notifications);
  CHECK(done.message.length == 6);
  CHECK(strcmp(store.seen[0], "6bcdef12") == 0 && strcmp(store.seen[1], "A345EFGH") == 0);

  blocks[0].offset = 1, blocks[1].offset = 5;
  OK(finish(rig.client, keel_get_batch(rig.client, rig.to_server, blocks, 3, NULL)));
  CHECK(strcmp(text, "bcFGH6") == 0);
  stop_rig(&rig);
}

TEST(APreparedListServesGetsAndPutsAndNeedNotOutliveThem) {
  const rig_t rig = start_rig();
  store_t store;
  char text[] = "....";
  keel_block_list_t list;
  open_store(&rig, &store);
  const keel_piece_t local[] = {{text, 2}, {text + 2, 2}};
  const keel_remote_block_t remote[] = {
      {&store.keys[0], 0, 2}, {&store.keys[1], 6, 2}, {&store.keys[0], 4, 2}};
  const keel_block_pair_t fetched[] = {{0, 1}, {1, 0}}, stored = {0, 2}, unknown = {0, 3};
  OK(keel_block_list_create(local, 2, remote, 3, &list));
  OK(finish(rig.client, keel_get_prepared(rig.client, rig.to_server, list, fetched, 2, NULL)));
  CHECK(strcmp(text, "GHab") == 0);
  CHECK(keel_get_prepared(rig.client, rig.to_server, list, &unknown, 1, NULL).status ==
        KEEL_INVALID_ARGUMENT);

  const keel_request_t put =
      keel_put_prepared(rig.client, rig.to_server, list, &stored, 1, NOTIFY(3, "done"));
  OK(keel_block_list_destroy(list));
  OK(finish(rig.client, put));
  await_count(rig.server, &store.notifications);
  CHECK(strcmp(store.seen[0], "abcdGHgh") == 0);
  stop_rig(&rig);
}

TEST(AWrongBatchMovesNothingAndNotifiesNobody) {
  const rig_t rig = start_rig();
  store_t store;
  char text[] = "12";
  keel_block_list_t list;
  open_store(&rig, &store);
  const keel_key_t* key = store.keys;
  const keel_block_t beyond[] = {{text, 2, key, 0}, {text, 2, key, 7}};
  const keel_block_t no_key = {text, 2, NULL, 0}, no_data = {NULL, 2, key, 0};
  CHECK(keel_put_batch(rig.client, rig.to_server, beyond, 2, NOTIFY(3, "done")).status ==
        KEEL_OUT_OF_BOUNDS);
  const keel_request_t wrong[] = {
      keel_put_batch(rig.client, rig.to_server, &no_key, 1, NULL),
      keel_put_batch(rig.client, rig.to_server, &no_data, 1, NULL),
      keel_put_batch(rig.client, rig.to_server, beyond, KEEL_MAX_BATCH_BLOCKS + 1, NULL),
      keel_put_batch(rig.client, rig.to_server, beyond, 1,
                     NOTIFY(UINT64_C(3) + UINT32_MAX, "done")),
      keel_put_batch(rig.client, rig.to_server, beyond, 1,
                     KEEL_PARAMS(keel_op_params_t, .flags = KEEL_LIST)),
      keel_put(rig.client, rig.to_server, key, 0, text, 2, NOTIFY(3, "done"))};
  for (size_t each = 0; each < COUNT(wrong); ++each)
    CHECK(wrong[each].status == KEEL_INVALID_ARGUMENT);
  const keel_remote_block_t ranges[] = {{key, 0, 2}, {key, 7, 2}};
  CHECK(keel_block_list_create(NULL, 0, ranges, 2, &list) == KEEL_OUT_OF_BOUNDS);
  CHECK(list.id == 0 && strstr(keel_last_error(), "block 1"));

  OK(finish(rig.client, keel_put_batch(rig.client, rig.to_server, NULL, 0, NOTIFY(3, "done"))));
  await_count(rig.server, &store.notifications);
  OK(keel_on_active(rig.server, 3, NULL, NULL));
  CHECK(store.notifications == 1 && strcmp(store.seen[0], "abcdefgh") == 0);
  stop_rig(&rig);
}
