// A context's region, which serves all of its workers under one key.
#include <sys/wait.h>
#include <unistd.h>

#include "promise/workers.hpp"
#include "support/regions.hpp"

namespace keel::test {
namespace {

class ContextRegion : public Workers {
 protected:
  static constexpr std::size_t size = 200'000;

  Region add_region(Backing backing, Rights rights = Rights::all) {
    return backing == Backing::allocated ? *context.allocate(size, {.rights = rights})
                                         : *context.register_memory(buffer(size), {rights});
  }
  static RemoteKey key_of(auto& owner, Region region) {
    return *RemoteKey::unpack(*owner.pack_key(region));
  }
  Endpoint connect_to(Worker& server) { return connect_pair(*client, server).first; }
  Endpoint connect_to_new_worker() { return connect_to(add_worker_to(context)); }

  /// The first error of the put and its flush.
  Status write(Endpoint to, const RemoteKey& key, ConstBytes data, const PutOptions& options = {}) {
    const Status put = status(*client, client->put(to, key, 8, data, options));
    const Status flushed = status(*client, client->flush(to));
    return put == Status::ok ? flushed : put;
  }
  Status read(Endpoint from, const RemoteKey& key, MutableBytes into) {
    return status(*client, client->get(from, key, 8, into));
  }

  void SetUp() override {
    Workers::SetUp();
    if (!IsSkipped()) client = &add_worker();
  }

  Context context = make_context();
  Worker* client = nullptr;
};
KEEL_ON_EACH_TRANSPORT_AND_VERBS(ContextRegion);

TEST_P(ContextRegion, OneKeyServesEveryWorkerAlsoThoseMadeLater) {
  for (const Backing backing : {Backing::allocated, Backing::registered}) {
    const Endpoint earlier = connect_to_new_worker();
    const Region region = add_region(backing);
    const RemoteKey key = key_of(context, region);
    const Endpoint later = connect_to_new_worker();
    std::uint64_t count = 0;
    for (const std::size_t size_bytes : {std::size_t{8}, size - 8}) {
      for (const auto& [to, from] : {std::pair(earlier, later), std::pair(later, earlier)}) {
        Bytes& room = buffer(size_bytes);
        EXPECT_EQ(write(to, key, pattern(size_bytes, count)), Status::ok);
        EXPECT_EQ(read(from, key, room), Status::ok);
        EXPECT_TRUE(is_pattern(room, count));
        std::uint64_t fetched = 0;
        EXPECT_EQ(status(*client, client->atomic(to, key, 0, add_one, &fetched)), Status::ok);
        EXPECT_EQ(fetched, count++);
      }
    }
    EXPECT_EQ(word_at(*context.memory(region)), count);

    EXPECT_EQ(context.deregister(region), Status::ok);
    for (const Endpoint each : {earlier, later}) {
      EXPECT_EQ(write(each, key, buffer(8)), Status::invalid_key);
      EXPECT_EQ(read(each, key, buffer(size - 8)), Status::invalid_key);
    }
    EXPECT_EQ(context.deregister(region), Status::invalid_argument);
    EXPECT_EQ(context.memory(region).status(), Status::invalid_argument);
    EXPECT_EQ(context.pack_key(region).status(), Status::invalid_argument);
  }
}

TEST_P(ContextRegion, OneEndpointReachesItAndTheWorkersOwnRegionsAlike) {
  Worker& server = add_worker_to(context);
  const Endpoint peer = connect_to(server);
  const Region own = *server.allocate(size);
  const Region common = add_region(Backing::allocated);
  const RemoteKey own_key = key_of(server, own);
  const RemoteKey common_key = key_of(context, common);
  if (GetParam() == "shm") idle = {&server};
  EXPECT_EQ(write(peer, own_key, pattern(100, 1), signal_at(0, &common_key)), Status::ok);
  EXPECT_EQ(write(peer, common_key, pattern(100, 2), signal_at(0, &own_key)), Status::ok);
  for (const auto& [memory, seed] :
       {std::pair(*server.memory(own), 1), std::pair(*context.memory(common), 2)}) {
    EXPECT_EQ(word_at(memory), 1U);
    EXPECT_TRUE(is_pattern(memory.subspan(8, 100), seed));
  }
}

TEST_P(ContextRegion, NoOtherOwnersKeyOrHandleServes) {
  const Context other = make_context();
  Worker& sibling = add_worker_to(context);
  const Endpoint peer = connect_to_new_worker();
  const Region others = *other.allocate(size);
  const Region siblings = *sibling.allocate(size);
  for (const RemoteKey& key : {key_of(other, others), key_of(sibling, siblings)}) {
    EXPECT_EQ(write(peer, key, buffer(8, 1)), Status::invalid_key);
    EXPECT_EQ(client->map(peer, key).status(), Status::invalid_key);
  }
  EXPECT_TRUE(is_zero(*other.memory(others)));
  EXPECT_TRUE(is_zero(*sibling.memory(siblings)));

  const Region region = add_region(Backing::allocated);
  EXPECT_EQ(other.deregister(region), Status::invalid_argument);
  EXPECT_EQ(sibling.deregister(region), Status::invalid_argument);
  EXPECT_EQ(context.deregister(siblings), Status::invalid_argument);
}

TEST_P(ContextRegion, ItsRightsHold) {
  const Endpoint peer = connect_to_new_worker();
  const RemoteKey key = key_of(context, add_region(Backing::registered, Rights::read));
  EXPECT_EQ(write(peer, key, buffer(8)), Status::access_denied);
  EXPECT_EQ(read(peer, key, buffer(8)), Status::ok);
}

TEST_P(ContextRegion, ItLastsWhileTheContextOrAnyOfItsWorkersDoes) {
  const Region region = add_region(Backing::allocated);
  const RemoteKey key = key_of(context, region);
  Worker& first = add_worker_to(context);
  EXPECT_EQ(write(connect_to(first), key, pattern(size - 8, 1)), Status::ok);
  first = Worker();
  EXPECT_TRUE(is_pattern(context.memory(region)->subspan(8), 1));

  Worker& second = add_worker_to(context);
  context = make_context();
  Bytes& room = buffer(size - 8);
  EXPECT_EQ(read(connect_to(second), key, room), Status::ok);
  EXPECT_TRUE(is_pattern(room, 1));
  EXPECT_EQ(second.context()->deregister(region), Status::ok);
}

TEST_P(ContextRegion, ADeregistrationInTheMiddleOfATransferEndsIt) {
  constexpr std::size_t huge_bytes = 16 * mib;
  const Context copying = make_context({{"shm_cross_memory", "never"}, {"ib_zero_copy", "off"}});
  Worker& server = add_worker_to(copying);
  const Endpoint peer = connect_to(server);
  for (const bool is_put : {false, true}) {
    Bytes& memory = buffer(huge_bytes, 1);
    Bytes& local = buffer(huge_bytes, 2);
    const Region region = *copying.register_memory(memory);
    const RemoteKey key = key_of(copying, region);
    const Request access =
        is_put ? client->put(peer, key, 0, local) : client->get(peer, key, 0, local);
    drive_until([&] { return memory[0] == local[0]; });
    ASSERT_NE(memory.back(), local.back());
    EXPECT_EQ(copying.deregister(region), Status::ok);
    std::memset(memory.data(), 3, huge_bytes);
    const Status outcome = status(*client, access);
    EXPECT_EQ(status(*client, client->flush(peer)), Status::invalid_key);
    EXPECT_TRUE(is_put || outcome == Status::invalid_key);
    EXPECT_EQ(std::memcmp(memory.data(), memory.data() + 1, huge_bytes - 1), 0);
    EXPECT_EQ(std::memchr(local.data(), 3, huge_bytes), nullptr);
  }
}

using ContextRegionOnVerbs = ContextRegion;
INSTANTIATE_TEST_SUITE_P(, ContextRegionOnVerbs, testing::Values("ib"),
                         [](const auto& /*transport*/) { return "ib_threads"; });

TEST_P(ContextRegionOnVerbs, EachWorkerServesItByRdmaAfterAFirstAccess) {
  for (const Backing backing : {Backing::allocated, Backing::registered}) {
    const Region region = add_region(backing);
    const RemoteKey key = key_of(context, region);
    std::vector<Endpoint> peers;
    for (std::uint64_t seed = 0; seed < 2; ++seed) {
      Worker& server = add_worker_to(context);
      const Endpoint peer = peers.emplace_back(connect_to(server));
      EXPECT_EQ(read(peer, key, buffer(8)), Status::ok);
      idle = {&server};
      const std::uint64_t written_bytes = count(*client, "ib_bytes_written");
      Bytes& room = buffer(size - 8);
      EXPECT_EQ(write(peer, key, pattern(size - 8, seed)), Status::ok);
      EXPECT_EQ(read(peer, key, room), Status::ok);
      EXPECT_TRUE(is_pattern(room, seed));
      EXPECT_EQ(count(*client, "ib_bytes_written") - written_bytes, size - 8);
      idle = {};
    }
    // The client still has both rkeys, which are now stale.
    EXPECT_EQ(context.deregister(region), Status::ok);
    const RemoteKey fresh = key_of(context, add_region(backing));
    for (const Endpoint peer : peers) {
      EXPECT_EQ(write(peer, key, buffer(size - 8)), Status::invalid_key);
      EXPECT_EQ(write(peer, fresh, buffer(size - 8)), Status::ok);
    }
  }
}

using ContextRegionAndFork = ContextRegion;
KEEL_ON_EACH_TRANSPORT(ContextRegionAndFork);

TEST_P(ContextRegionAndFork, AChildInheritsNoRegionAndMakesItsOwn) {
  const Region region = add_region(Backing::allocated);
  const RemoteKey key = key_of(context, region);
  const Endpoint peer = connect_to_new_worker();
  (void)std::fflush(nullptr);
  const pid_t child = fork();
  if (child == 0) {
    EXPECT_EQ(context.memory(region).status(), Status::invalid_argument);
    EXPECT_EQ(context.deregister(region), Status::invalid_argument);
    client = &add_worker();
    const Endpoint own = connect_to_new_worker();
    EXPECT_EQ(write(own, key, buffer(8)), Status::invalid_key);
    EXPECT_EQ(write(own, key_of(context, add_region(Backing::allocated)), buffer(8)), Status::ok);
    workers.clear();
    context = make_context();
    (void)std::fflush(nullptr);
    _exit(HasFailure() ? EXIT_FAILURE : EXIT_SUCCESS);
  }
  int outcome = 0;
  ASSERT_EQ(waitpid(child, &outcome, 0), child);
  EXPECT_EQ(outcome, 0);
  EXPECT_EQ(write(peer, key, pattern(8, 1)), Status::ok);
  EXPECT_TRUE(is_pattern(context.memory(region)->subspan(8, 8), 1));
}

}  // namespace
}  // namespace keel::test
