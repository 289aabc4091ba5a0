// Byte streams, packed payloads, and flushes that cover them.
#include "rig.h"

#define FLAGS(bits) KEEL_PARAMS(keel_op_params_t, .flags = (bits))

typedef struct readable {
  int count;
  keel_endpoint_t source;
  uint32_t stream;
} readable_t;

static void note_readable(keel_endpoint_t source, uint32_t stream, void* user) {
  readable_t* readable = user;
  *readable = (readable_t){readable->count + 1, source, stream};
}

TEST(AStreamJoinsItsSendsAndAFlushConfirmsTheirArrival) {
  const rig_t rig = start_rig();
  readable_t readable = {0};
  char one[] = "byte ", two[] = "str", text[16] = "";
  const keel_piece_t pieces[] = {{one, 5}, {two, 3}};
  keel_completion_t done;
  size_t size;
  OK(keel_on_stream(rig.server, note_readable, &readable));
  OK(finish(rig.client,
            keel_send_stream(rig.client, rig.to_server, 9, pieces, 2, FLAGS(KEEL_LIST))));
  OK(finish(rig.client, keel_flush(rig.client, rig.to_server, FLAGS(KEEL_MESSAGES_ARRIVED))));
  OK(keel_on_stream(rig.server, NULL, NULL));
  CHECK(readable.count == 1 && readable.stream == 9);
  const keel_target_t source = keel_endpoint_target(readable.source);
  OK(keel_stream_bytes(rig.server, source, 9, &size));
  CHECK(size == 8);
  OK(keel_stream_packet_bytes(rig.server, source, 9, &size));
  CHECK(size > 0 && size <= 8);

  const keel_request_t whole =
      keel_receive_stream(rig.server, source, 9, text, 10, FLAGS(KEEL_WAIT_ALL));
  CHECK(whole.status == KEEL_PENDING);
  OK(finish(rig.client, keel_send_stream(rig.client, rig.to_server, 9, "eam", 3, NULL)));
  OK(finish(rig.server, whole));
  OK(keel_wait(rig.server, keel_receive_stream(rig.server, source, 9, text + 10, 5, NULL),
               PATIENCE_NS, &done));
  CHECK(strcmp(text, "byte stream") == 0 && done.message.length == 1 && done.message.tag == 9);
  stop_rig(&rig);
}

TEST(OnlyAFlushForArrivalWaitsForThePeer) {
  const rig_t rig = start_rig();
  keel_completion_t done;
  OK(finish(rig.client, keel_send(rig.client, rig.to_server, 0, NULL, 0, NULL)));
  OK(keel_wait(rig.server, receive_any(rig.server, NULL, 0), PATIENCE_NS, &done));
  // The client has no progress thread, so it confirms nothing until it is driven.
  const keel_target_t to_client = keel_endpoint_target(done.message.source);
  OK(finish(rig.server, keel_send(rig.server, to_client, 0, NULL, 0, NULL)));
  OK(finish(rig.server, keel_flush(rig.server, to_client, FLAGS(KEEL_MESSAGES_SENT))));
  const keel_request_t arrived = keel_flush(rig.server, to_client, FLAGS(KEEL_MESSAGES_ARRIVED));
  CHECK(arrived.status == KEEL_PENDING);
  keel_status_t status;
  while ((status = keel_test(rig.server, arrived, NULL)) == KEEL_PENDING) {
    OK(keel_progress(rig.client, NULL));
  }
  OK(status);
  stop_rig(&rig);
}

static unsigned char byte_at(size_t offset) { return (unsigned char)(offset % 251); }

// `user` is the number of bytes so far.
static size_t generate(size_t offset, void* into, size_t capacity, void* user) {
  const size_t size = capacity < 1000 ? capacity : 1000;
  CHECK(offset == *(size_t*)user);
  for (size_t at = 0; at < size; ++at) ((unsigned char*)into)[at] = byte_at(offset + at);
  *(size_t*)user += size;
  return size;
}

static void verify(size_t offset, const void* piece, size_t size, void* user) {
  const unsigned char* bytes = piece;
  CHECK(offset == *(size_t*)user);
  for (size_t at = 0; at < size; ++at) CHECK(bytes[at] == byte_at(offset + at));
  *(size_t*)user += size;
}

TEST(MessagesAndStreamsArePackedAndUnpackedPieceByPiece) {
  const rig_t rig = start_rig();
  const size_t sizes[] = {0, 2500, 300000};
  size_t packed, unpacked;
  keel_packer_t packer;
  keel_unpacker_t unpacker;
  keel_completion_t done;
  OK(keel_make_packer(generate, &packed, &packer));
  OK(keel_make_unpacker(verify, &unpacked, &unpacker));
  for (size_t each = 0; each < COUNT(sizes); ++each) {
    const size_t size = sizes[each];
    packed = unpacked = 0;
    keel_request_t got =
        keel_receive(rig.server, keel_any_target(), 0, 0, &unpacker, size, FLAGS(KEEL_PACKED));
    OK(finish(rig.client,
              keel_send(rig.client, rig.to_server, 0, &packer, size, FLAGS(KEEL_PACKED))));
    OK(keel_wait(rig.server, got, PATIENCE_NS, &done));
    CHECK(packed == size && unpacked == size && done.message.length == size);

    packed = unpacked = 0;
    got = keel_receive_stream(rig.server, keel_endpoint_target(done.message.source), 0, &unpacker,
                              size, FLAGS(KEEL_PACKED | KEEL_WAIT_ALL));
    OK(finish(rig.client,
              keel_send_stream(rig.client, rig.to_server, 0, &packer, size, FLAGS(KEEL_PACKED))));
    OK(finish(rig.server, got));
    CHECK(packed == size && unpacked == size);
  }
  stop_rig(&rig);
}

// `user` is the number of bytes so far, as for `verify`.
static void* decline_to_place(size_t size, void* user) {
  CHECK(size > 0 && *(size_t*)user == 0);
  return NULL;
}

static void* allocate_in(size_t size, void* memory) { return *(void**)memory = malloc(size); }

static void forbid_unpack(size_t offset, const void* piece, size_t size, void* user) {
  (void)offset, (void)piece, (void)user;
  CHECK(size == 0);
}

TEST(ARendezvousGoesWhereItsUnpackerPlacesItOrElseIsUnpacked) {
  const rig_t rig = start_rig();
  static unsigned char data[300000];
  size_t packed = 0, unpacked = 0;
  void* memory = NULL;
  keel_unpacker_t unpackers[2];
  while (packed < sizeof data) generate(packed, data + packed, sizeof data - packed, &packed);
  CHECK(keel_make_placing_unpacker(verify, NULL, NULL, unpackers) == KEEL_INVALID_ARGUMENT);
  OK(keel_make_placing_unpacker(forbid_unpack, allocate_in, &memory, &unpackers[0]));
  OK(keel_make_placing_unpacker(verify, decline_to_place, &unpacked, &unpackers[1]));
  for (size_t each = 0; each < COUNT(unpackers); ++each) {
    const keel_request_t got = keel_receive(rig.server, keel_any_target(), 0, 0, &unpackers[each],
                                            1 << 30, FLAGS(KEEL_PACKED));
    OK(finish(rig.client, keel_send(rig.client, rig.to_server, 0, data, sizeof data, NULL)));
    OK(finish(rig.server, got));
  }
  CHECK(memory != NULL && memcmp(memory, data, sizeof data) == 0 && unpacked == sizeof data);
  free(memory);
  stop_rig(&rig);
}

static size_t call_the_worker_and_fail(size_t offset, void* into, size_t capacity, void* rig) {
  const rig_t* own = rig;
  (void)offset, (void)into, (void)capacity;
  CHECK(keel_send(own->client, own->to_server, 0, NULL, 0, NULL).status == KEEL_INVALID_ARGUMENT);
  return 0;
}

TEST(WrongPackersAreRefusedAndLeaveTheEndpointUsable) {
  rig_t rig = start_rig();
  keel_packer_t packer, unfilled = {{0}};
  keel_unpacker_t unpacker;
  keel_region_t region;
  OK(keel_make_packer(call_the_worker_and_fail, &rig, &packer));
  OK(keel_make_unpacker(verify, NULL, &unpacker));
  OK(keel_context_allocate(rig.context, 8, NULL, &region));
  const keel_key_t key = unpack_context_key(rig.context, region);
  const keel_op_params_t* packed = FLAGS(KEEL_PACKED);
  const keel_request_t wrong[] = {
      keel_send(rig.client, rig.to_server, 0, NULL, 8, packed),
      keel_send(rig.client, rig.to_server, 0, &unfilled, 8, packed),
      keel_send(rig.client, rig.to_server, 0, &unpacker, 8, packed),
      keel_receive(rig.client, rig.to_server, 0, 0, &packer, 8, packed),
      keel_send(rig.client, rig.to_server, 0, &packer, 1, FLAGS(KEEL_PACKED | KEEL_LIST)),
      keel_put(rig.client, rig.to_server, &key, 0, &packer, 8, packed),
      keel_send(rig.client, rig.to_server, 0, &packer, 8, packed)};
  for (size_t each = 0; each < COUNT(wrong); ++each) {
    CHECK(finish(rig.client, wrong[each]) == KEEL_INVALID_ARGUMENT);
  }
  OK(finish(rig.client, keel_send(rig.client, rig.to_server, 0, NULL, 0, NULL)));
  OK(finish(rig.server, receive_any(rig.server, NULL, 0)));
  stop_rig(&rig);
}
