// Whichever allocation fails, a call fails with no effect or its endpoint fails with
// `limit_reached`. Nothing crashes, hangs, leaks, or says `ok` falsely.
#include "promise/workers.hpp"
#include "support/allocator.hpp"
#include "support/packers.hpp"

namespace keel::test {
namespace {

// One run of a test between two workers. The allocations of one of them may fail.
class Conversation {
 public:
  enum Side { client, server };

  Conversation(std::array<Worker, 2> workers, Side faulty_side, AllocationFault& fault)
      : faulty_side_(faulty_side), fault_(fault), workers_(std::move(workers)) {}

  /// Calls `call` with that side's worker, under the fault if it is the faulty side.
  template <class Call>
  auto on(Side side, Call call) {
    if (side != faulty_side_) return call(workers_[side]);
    return fault_.during([&] { return call(workers_[side]); });
  }
  /// Like `on`. If the call is refused for lack of memory, it ends the fault and calls again.
  template <class Call>
  auto with_retry(Side side, Call call) {
    auto result = on(side, call);
    if (status_of(result) != Status::limit_reached) return result;
    EXPECT_TRUE(fault_.has_fired());
    fault_.end();
    return on(side, call);
  }

  void drive_until(const std::function<bool()>& condition) {
    const auto start = std::chrono::steady_clock::now();
    for (int turn = 0; !condition(); ++turn) {
      // A worker may have to wait for memory, for example if it cannot even send a refusal.
      if (turn % 200 == 199 && fault_.has_fired()) fault_.end();
      if (std::chrono::steady_clock::now() - start > std::chrono::seconds(60)) {
        throw std::runtime_error("it hangs");
      }
      for (const Side side : {client, server}) on(side, [](Worker& me) { return me.progress(); });
    }
  }
  Completion finish(Side side, Request request) {
    Completion result;
    drive_until([&] {
      result = on(side, [&](Worker& me) { return me.test(request); });
      return result.status != Status::pending;
    });
    if (result.status == Status::ok) return result;
    EXPECT_TRUE(fault_.has_fired()) << result.status;
    EXPECT_TRUE(result.cause == Status::limit_reached || result.cause == Status::peer_failed)
        << result.status << ", " << result.cause;
    return result;
  }

  /// Connects by listener or by address. Returns false if that has failed.
  bool connect(bool by_listener) {
    for (const Side side : {client, server}) {
      with_retry(side, [&](Worker& me) {
        return me.on_disconnect([this, side](const EndpointInfo&) { ++disconnects_[side]; });
      });
    }
    Result<Endpoint> dialed = Endpoint::none;
    if (by_listener) {
      const auto keep = [this](const Applicant& each) {
        return peers[server] = each.endpoint, true;
      };
      const Listener listener =
          *with_retry(server, [&](Worker& me) { return me.listen("127.0.0.1:0", keep); });
      const std::string where = "127.0.0.1:" + std::to_string(*workers_[server].port(listener));
      dialed = with_retry(client, [&](Worker& me) { return me.connect(where); });
    } else {
      const Address address = *with_retry(server, [](Worker& me) { return me.address(); });
      dialed = with_retry(client, [&](Worker& me) { return me.connect(address); });
    }
    peers[client] = dialed.value();
    const Request waiting =
        with_retry(client, [&](Worker& me) { return me.connected(peers[client]); });
    if (finish(client, waiting).status != Status::ok) return false;
    if (by_listener) return true;
    const Address address = *with_retry(client, [](Worker& me) { return me.address(); });
    peers[server] = *with_retry(server, [&](Worker& me) { return me.connect(address); });
    return true;
  }

  /// Closes both ends by force, and checks that nothing is left.
  void disconnect() {
    for (const Side side : {client, server}) {
      const Request close =
          on(side, [&](Worker& me) { return me.close(peers[side], {.force = true}); });
      if (close.pending()) finish(side, close);
    }
    fault_.end();
    for (Worker& worker : workers_) {
      drive_until([&] { return *worker.counter("endpoints") == 0; });
      for (const char* name : {"requests", "messages", "unexpected_bytes"}) {
        EXPECT_EQ(*worker.counter(name), 0U) << name;
      }
    }
    EXPECT_LE(disconnects_[client], 1);
  }

  Bytes& buffer(std::size_t size_bytes, std::size_t fill = 0) {
    return buffers_.emplace_back(size_bytes, static_cast<std::byte>(fill));
  }

  std::array<Endpoint, 2> peers{};

 private:
  static Status status_of(Status status) { return status; }
  template <class Outcome>
  static Status status_of(const Outcome& outcome) {
    return outcome.status();
  }

  Side faulty_side_;
  AllocationFault& fault_;
  std::array<int, 2> disconnects_{};
  std::deque<Bytes> buffers_;
  std::array<Worker, 2> workers_;
};

using enum Conversation::Side;

std::vector<MutableBytes> in_pieces(Bytes& bytes) {
  const MutableBytes all(bytes);
  return {all.first(bytes.size() / 2), all.subspan(bytes.size() / 2)};
}

// All messages arrive unexpected. None may be skipped, and none that is `ok` may be corrupt.
void exchange_tagged(Conversation& talk) {
  constexpr std::array<std::size_t, 6> sizes{8, 2000, 100'000, 16'000, 70'000, 2};
  std::vector<Request> sends;
  for (std::size_t index = 0; index < sizes.size(); ++index) {
    Bytes& data = talk.buffer(sizes[index], index + 1);
    const std::vector<MutableBytes> pieces = in_pieces(data);
    const std::vector<ConstBytes> list(pieces.begin(), pieces.end());
    sends.push_back(talk.with_retry(client, [&](Worker& me) {
      return me.send(talk.peers[client], 1, index % 2 == 0 ? ConstBuffers(data) : list);
    }));
  }
  talk.drive_until([&] {
    return talk.on(server, [&](Worker& me) {
      const auto info = AllocationFault::suspended([&] { return me.info(talk.peers[server]); });
      return *me.counter("messages") == sizes.size() || info->state == EndpointState::failed;
    });
  });
  for (std::size_t index = 0; index < sizes.size(); ++index) {
    Bytes& room = talk.buffer(sizes[index]);
    const std::vector<MutableBytes> list = in_pieces(room);
    const Completion got = talk.finish(server, talk.with_retry(server, [&](Worker& me) {
      return me.receive({.tag = 1, .source = talk.peers[server]}, list);
    }));
    if (got.status != Status::ok) continue;
    EXPECT_EQ(got.message.length, sizes[index]);
    EXPECT_TRUE(room == Bytes(sizes[index], static_cast<std::byte>(index + 1))) << index;
  }
  for (const Request send : sends) talk.finish(client, send);
}

// If the close says `ok`, the handler has had every message.
void exchange_active(Conversation& talk) {
  int handled = 0;
  Worker* receiver = talk.on(server, [](Worker& me) { return &me; });
  const auto keep = [&](const ActiveMessage& active) {
    const Result<Claim> claim = receiver->keep(active);
    EXPECT_TRUE(claim.ok() || claim.status() == Status::limit_reached);
    if (claim) receiver->discard(*claim);
    ++handled;
  };
  talk.with_retry(server, [&](Worker& me) {
    return me.on_active(1000, AllocationFault::suspended([&] { return ActiveHandler(keep); }));
  });
  Bytes& data = talk.buffer(3000);
  int sent = 0;
  for (int each = 0; each < 3; ++each) {
    const Request send = talk.with_retry(
        client, [&](Worker& me) { return me.send_active(talk.peers[client], 1000, data, data); });
    if (talk.finish(client, send).status == Status::ok) ++sent;
  }
  const Request close =
      talk.with_retry(client, [&](Worker& me) { return me.close(talk.peers[client]); });
  if (talk.finish(client, close).status == Status::ok) {
    EXPECT_EQ(handled, sent);
  }
  receiver->on_active(1000, {});
}

void access_region(Conversation& talk, const Bytes& packed, std::size_t size_bytes) {
  const RemoteKey key = *RemoteKey::unpack(packed);
  const Endpoint peer = talk.peers[client];
  const auto works = [&](auto call) {
    return talk.finish(client, talk.with_retry(client, call)).status == Status::ok;
  };
  for (const std::size_t size : {std::size_t{64}, size_bytes}) {
    Bytes& data = talk.buffer(size, size % 251);
    Bytes& room = talk.buffer(size);
    const std::vector<MutableBytes> list = in_pieces(room);
    const std::vector<MutableBytes> pieces = in_pieces(data);
    const std::vector<ConstBytes> gather(pieces.begin(), pieces.end());
    if (!works([&](Worker& me) { return me.put(peer, key, 0, gather); }) ||
        !works([&](Worker& me) { return me.flush(peer); }) ||
        !works([&](Worker& me) { return me.get(peer, key, 0, list); })) {
      return;
    }
    EXPECT_TRUE(room == data);
  }
  auto* fetched = reinterpret_cast<std::uint64_t*>(talk.buffer(8).data());
  for (const std::uint64_t value : {5, 6}) {
    const Atomic swap = Atomic::of(AtomicOp::swap, value);
    if (!works([&](Worker& me) { return me.atomic(peer, key, 0, swap, fetched); })) return;
  }
  EXPECT_EQ(*fetched, 5U);
}

// A notification comes only for a batch that has ended well.
void access_in_batches(Conversation& talk) {
  constexpr std::size_t size = 100'000;
  const Endpoint peer = talk.peers[client];
  Bytes& memory = talk.buffer(size);
  Bytes& data = talk.buffer(size, 1);
  Bytes& room = talk.buffer(size);
  const Region region =
      *talk.with_retry(server, [&](Worker& me) { return me.register_memory(memory); });
  const RemoteKey key =
      *RemoteKey::unpack(*talk.with_retry(server, [&](Worker& me) { return me.pack_key(region); }));
  const std::vector<MutableBytes> halves = in_pieces(room);
  const std::array remote{RemoteBlock{&key, size / 2, size / 2}, RemoteBlock{&key, 0, size / 2}};
  const BlockList list =
      *talk.with_retry(client, [&](Worker&) { return BlockList::prepare(halves, remote); });
  const std::array puts{PutBlock{in_pieces(data)[0], &key, size / 2},
                        PutBlock{in_pieces(data)[1], &key, 0}};
  const std::array pairs{BlockPair{0, 0}, BlockPair{1, 1}};
  const BatchOptions notifying{Notification{1, ConstBytes(data).first(100)}};
  const auto works = [&](auto call) {
    return talk.finish(client, talk.with_retry(client, call)).status == Status::ok;
  };
  const bool has_put = works([&](Worker& me) { return me.put_batch(peer, puts, notifying); });
  EXPECT_EQ(talk.on(client, [](Worker& me) { return *me.counter("messages_sent"); }),
            has_put ? 1U : 0U);
  if (!has_put) return;
  EXPECT_TRUE(memory == data);
  EXPECT_TRUE(!works([&](Worker& me) { return me.get_batch(peer, list, pairs); }) || room == data);
}

void access_memory(Conversation& talk) {
  constexpr std::size_t size = 100'000;
  Bytes& memory = talk.buffer(size);
  for (const Region region :
       {*talk.with_retry(server, [&](Worker& me) { return me.register_memory(memory); }),
        *talk.with_retry(server, [&](Worker& me) { return me.allocate(size); })}) {
    access_region(talk, *talk.with_retry(server, [&](Worker& me) { return me.pack_key(region); }),
                  size);
    EXPECT_EQ(talk.on(server, [&](Worker& me) { return me.deregister(region); }), Status::ok);
  }
}

void access_context_memory(Conversation& talk) {
  constexpr std::size_t size = 100'000;
  const Context context = *talk.with_retry(server, [](Worker& me) { return me.context(); });
  Bytes& memory = talk.buffer(size);
  for (const Region region :
       {*talk.with_retry(server, [&](Worker&) { return context.register_memory(memory); }),
        *talk.with_retry(server, [&](Worker&) { return context.allocate(size); })}) {
    const Bytes packed =
        *talk.with_retry(server, [&](Worker&) { return context.pack_key(region); });
    access_region(talk, packed, size);
    const RemoteKey key = *RemoteKey::unpack(packed);
    const auto mapped =
        talk.with_retry(client, [&](Worker& me) { return me.map(talk.peers[client], key); });
    EXPECT_TRUE(!mapped || std::ranges::equal(mapped->bytes(), *context.memory(region)));
    EXPECT_EQ(talk.on(server, [&](Worker&) { return context.deregister(region); }), Status::ok);
  }
}

// Each payload is packed and unpacked. It has arrived, or been announced, before its receive.
void exchange_packed(Conversation& talk) {
  for (const std::size_t size : {100, 100'000}) {
    for (const bool is_stream : {false, true}) {
      Bytes& data = talk.buffer(size, size % 251);
      Bytes& room = talk.buffer(size);
      CheckedPacker packer(data);
      CheckedUnpacker unpacker(room);
      const Endpoint there = talk.peers[client];
      const Endpoint back = talk.peers[server];
      const Request send = talk.with_retry(client, [&](Worker& me) {
        return is_stream ? me.send_stream(there, packer.payload())
                         : me.send(there, 1, packer.payload());
      });
      const Status flushed =
          talk.finish(client, talk.with_retry(client,
                                              [&](Worker& me) {
                                                return me.flush(there, {},
                                                                {FlushMessages::arrived});
                                              }))
              .status;
      const Request receive = talk.with_retry(server, [&](Worker& me) {
        return is_stream ? me.receive_stream(back, unpacker.buffer(), {.wait_all = true})
                         : me.receive({.tag = 1, .source = back}, unpacker.buffer());
      });
      talk.finish(client, send);
      const Status received = talk.finish(server, receive).status;
      EXPECT_TRUE(received == Status::ok ? room == data : !is_stream || flushed != Status::ok);
      if (received != Status::ok) return;
    }
  }
}

class OutOfMemory : public Workers {
 protected:
  /// Fails each allocation of `script` in turn. With no script, it fails those of connecting.
  static void sweep(bool by_listener, void (*script)(Conversation&)) {
    for (const Conversation::Side faulty_side : {client, server}) {
      int attempt = 0;
      const std::size_t fired = fail_each_allocation([&](AllocationFault& fault) {
        SCOPED_TRACE(testing::Message() << "side " << faulty_side << ", attempt " << attempt++);
        AllocationFault none(SIZE_MAX, AllocationFault::Kind::single);
        if (script != nullptr) std::swap(fault, none);
        Conversation talk({make_worker(), make_worker()}, faulty_side, fault);
        const bool is_open = talk.connect(by_listener);
        if (script != nullptr) std::swap(fault, none);
        if (is_open && script != nullptr) script(talk);
        talk.disconnect();
        return !HasFailure();
      });
      EXPECT_GT(fired, 0U);
    }
  }
};
KEEL_ON_EACH_TRANSPORT(OutOfMemory);

TEST_P(OutOfMemory, ConnectingByAddressFailsCleanly) { sweep(false, nullptr); }
TEST_P(OutOfMemory, ConnectingToAListenerFailsCleanly) { sweep(true, nullptr); }
TEST_P(OutOfMemory, NoTaggedMessageIsDamagedOrSkipped) { sweep(false, exchange_tagged); }
TEST_P(OutOfMemory, NoActiveMessageIsLostUnnoticed) { sweep(false, exchange_active); }
TEST_P(OutOfMemory, NoRemoteAccessGivesAFalseResult) { sweep(false, access_memory); }
TEST_P(OutOfMemory, NoBatchGivesAFalseResult) { sweep(false, access_in_batches); }

TEST_P(OutOfMemory, NoAccessToAContextsRegionGivesAFalseResult) {
  sweep(false, access_context_memory);
}
TEST_P(OutOfMemory, NoPackedMessageOrStreamIsDamaged) { sweep(false, exchange_packed); }

TEST_P(OutOfMemory, NoFirstMessageIsLostUnnoticedOrRepeated) {
  for (const Conversation::Side faulty_side : {client, server}) {
    fail_each_allocation([&](AllocationFault& fault) {
      std::array pair{make_worker(), make_worker()};
      const Address address = *pair[server].address();
      const Endpoint peer = *pair[client].connect(address);
      Conversation talk(std::move(pair), faulty_side, fault);
      std::array<Request, 3> sends;
      for (Request& each : sends)
        each = talk.with_retry(client, [&](Worker& me) { return me.send(peer, 1, address); });
      const Request close = talk.with_retry(client, [&](Worker& me) { return me.close(peer); });
      const bool is_closed = talk.finish(client, close).status == Status::ok;
      for (const Request each : sends) talk.finish(client, each);
      fault.end();
      const std::uint64_t arrived =
          talk.on(server, [](Worker& me) { return count(me, "messages"); });
      EXPECT_TRUE(is_closed ? arrived == sends.size() : arrived <= sends.size()) << arrived;
      return !HasFailure();
    });
  }
}

// If a failed `accept` has used the request up, its client applies again.
TEST_P(OutOfMemory, ADeferredListenersClientConnectsOrFails) {
  for (const Conversation::Side faulty_side : {client, server}) {
    fail_each_allocation([&](AllocationFault& fault) {
      std::array pair{make_worker(), make_worker()};
      auto request = ConnectionRequest::none;
      const auto defer = [&](const Applicant& each) { return request = each.request, true; };
      const Listener listener = *pair[server].listen("127.0.0.1:0", defer, {.deferred = true});
      const Endpoint peer =
          *pair[client].connect("127.0.0.1:" + std::to_string(*pair[server].port(listener)));
      const Request connected = pair[client].connected(peer);
      Conversation talk(std::move(pair), faulty_side, fault);
      const Bytes& reply = talk.buffer(100, 1);
      Status outcome = Status::pending;
      talk.drive_until([&] {
        if (request != ConnectionRequest::none) {
          const ConnectionRequest taken = std::exchange(request, ConnectionRequest::none);
          const auto accepted =
              talk.with_retry(server, [&](Worker& me) { return me.accept(taken, reply); });
          EXPECT_TRUE(accepted.ok() || fault.has_fired());
        }
        outcome = talk.on(client, [&](Worker& me) { return me.test(connected).status; });
        return outcome != Status::pending;
      });
      EXPECT_TRUE(outcome == Status::ok || fault.has_fired()) << outcome;
      fault.end();
      EXPECT_TRUE(outcome != Status::ok ||
                  talk.on(client, [&](Worker& me) { return me.info(peer)->reply; }) == reply);
      return !HasFailure();
    });
  }
}

TEST_P(OutOfMemory, AWorkerThatTalksToItselfLosesNothing) {
  EXPECT_GT(fail_each_allocation([&](AllocationFault& fault) {
              Worker worker = make_worker();
              const Endpoint self = *worker.connect(*worker.address());
              const Bytes data(large_bytes, std::byte{1});
              Bytes room(large_bytes);
              const auto [sent, got] = fault.during([&] {
                const Request send = worker.send(self, 1, data);
                if (!send.pending()) return std::pair(send.status(), Status::limit_reached);
                const Request receive = worker.receive({.tag = 1, .source = self}, room);
                if (!receive.pending()) worker.cancel(send);
                return std::pair(worker.wait(send).status, worker.wait(receive).status);
              });
              EXPECT_EQ(
                  got, fault.has_fired() && got != Status::ok ? Status::limit_reached : Status::ok);
              EXPECT_TRUE(got == Status::ok ? room == data : sent != Status::ok);
              return !HasFailure();
            }),
            0U);
}

TEST_P(OutOfMemory, AWorkerEndsWithoutMemory) {
  Worker& one = add_worker();
  Worker& other = add_worker();
  const Endpoint peer = connect_pair(one, other).first;
  std::vector<Status> outcomes;
  outcomes.reserve(2);
  for (const Request each : {one.send(peer, 1, buffer(large_bytes)), one.receive({}, buffer(8))}) {
    one.on_complete(each, [&](const Completion& end) { outcomes.push_back(end.cause); });
  }
  AllocationFault(0, AllocationFault::Kind::lasting).during([&] { one = Worker(); });
  EXPECT_EQ(outcomes, std::vector(2, Status::aborted));
}

}  // namespace
}  // namespace keel::test
