// A key that the peer's NIC denies fails its own operation, and nothing else.
#include <algorithm>
#include <set>

#include "mem/key.hpp"
#include "transports/ib/faults/flow.hpp"

namespace keel::test {
namespace {

using IbDenial = IbRig;

const Atomic add_one = Atomic::of(AtomicOp::add, std::uint64_t{1});

// Good operations of each kind, with a bad one after each group.
class Barrage {
 public:
  explicit Barrage(const Link& link)
      : link_(link),
        forbidden_(link.far.side->keep(blank(large_bytes))),
        counter_(link.far.side->keep(Bytes(8))),
        counter_key_(link.far.side->open(counter_)) {}

  void add_group() {
    const auto [near, far] = link_;
    for (const Path path : {Path::read, Path::get}) flows_.emplace_back(link_, path, large_bytes);
    for (const std::size_t size_bytes : {std::size_t{8}, kib, large_bytes}) {
      Bytes& target = far.side->keep(blank(size_bytes));
      const Bytes& data = near.side->keep(pattern(size_bytes, targets_.size()));
      good_.push_back(&near.side->watch(near->put(near.endpoint, far.side->open(target), 0, data)));
      targets_.emplace_back(target);
    }
    std::byte* fetched = fetched_.emplace_back(near.side->keep(blank(8)).data());
    good_.push_back(
        &near.side->watch(near->atomic(near.endpoint, counter_key_, 0, add_one, fetched)));
    add_bad_one();
  }

  void expect_each_once(IbRig& rig) {
    EXPECT_EQ(rig.await(link_.near, link_.near->flush(link_.near.endpoint)), Status::invalid_key);
    for (const Outcome* each : good_) EXPECT_EQ(rig.await(*each), Status::ok);
    for (const Outcome* each : bad_) EXPECT_EQ(rig.await(*each), Status::invalid_key);
    await_flows(rig, flows_);
    for (const Flow& flow : flows_) flow.expect_truth();
    for (std::size_t index = 0; index < targets_.size(); ++index) {
      EXPECT_TRUE(is_pattern(targets_[index], index));
    }
    std::set<std::byte> seen;
    for (const std::byte* each : fetched_) seen.insert(*each);
    EXPECT_EQ(seen.size(), fetched_.size());
    EXPECT_EQ(counter_[0], std::byte(fetched_.size()));
    EXPECT_TRUE(is_blank(forbidden_));
  }

 private:
  void add_bad_one() {
    const auto [near, far] = link_;
    const RemoteKey key = far.side->stale_key(forbidden_);
    Bytes& data = near.side->keep(pattern(large_bytes, 99));
    switch (fetched_.size() % 4) {
      case 0:  // it may be complete before it is denied
        near.side->watch(near->put(near.endpoint, key, 0, ConstBytes(data).first(8)));
        return;
      case 1:
        return bad_.push_back(&near.side->watch(near->put(near.endpoint, key, 0, data)));
      case 2:
        return bad_.push_back(&near.side->watch(near->get(near.endpoint, key, 0, data)));
      default:
        bad_.push_back(
            &near.side->watch(near->atomic(near.endpoint, key, 0, add_one, data.data())));
    }
  }

  Link link_;
  MutableBytes forbidden_;
  MutableBytes counter_;
  RemoteKey counter_key_;
  std::vector<Flow> flows_;
  std::vector<ConstBytes> targets_;
  std::vector<std::byte*> fetched_;
  std::vector<const Outcome*> good_;
  std::vector<const Outcome*> bad_;
};

TEST_F(IbDenial, GoodOperationsAroundBadOnesTakeEffectOnceInBothDirections) {
  const Link link = connect_new_sides();
  std::array barrages{Barrage(link), Barrage(link.reversed())};
  for (int group = 0; group < 8; ++group) {
    for (Barrage& barrage : barrages) barrage.add_group();
    // So that rendezvous reads get in among the rest.
    for (const End& end : {link.near, link.far}) end->progress();
  }
  for (Barrage& barrage : barrages) barrage.expect_each_once(*this);
  EXPECT_TRUE(model == nullptr || model->statistics().remote_access_errors == 16);
  expect_working(*this, link);
}

TEST_F(IbDenial, AStaleKeyDoesNotReachTheRegionThatHasItsNumberAndItsMemory) {
  const auto [near, far] = connect_new_sides();
  Bytes& memory = far.side->keep(blank(large_bytes));
  Bytes& buffer = near.side->keep(pattern(40 * kib, 1));
  const std::array<std::function<Request(const End&, const RemoteKey&)>, 3> accesses{
      [&](const End& end, const RemoteKey& key) { return end->put(end.endpoint, key, 0, buffer); },
      [&](const End& end, const RemoteKey& key) { return end->get(end.endpoint, key, 0, buffer); },
      [&](const End& end, const RemoteKey& key) {
        return end->atomic(end.endpoint, key, 0, add_one, buffer.data());
      }};
  for (const auto& access : accesses) {
    detail::KeyFields stale = detail::KeyAccess::fields(far.side->stale_key(memory));
    // As if the NIC had handed the number out again, which the model does by itself.
    stale.rkey.key = detail::KeyAccess::fields(far.side->open(memory)).rkey.key;
    EXPECT_EQ(await(near, access(near, detail::KeyAccess::make(stale))), Status::invalid_key);
  }
  EXPECT_TRUE(is_blank(memory));
  EXPECT_TRUE(is_pattern(buffer, 1));
}

// The kernel may take a dying process's regions away before its QPs.
TEST_F(IbDenial, ByAPeerThatIsDyingIsReportedAsItsDeath) {
  const auto [near, far] = connect_new_sides();
  const RemoteKey key = far.side->stale_key(far.side->keep(Bytes(8)));
  far.side->is_driven = false;
  const Outcome& get =
      near.side->watch(near->get(near.endpoint, key, 0, near.side->keep(Bytes(8))));
  drive_for(50ms);
  far.side->destroy();
  EXPECT_EQ(await(get), Status::peer_failed);
}

TEST_F(IbDenial, ALargePutWhoseSignalsRegionHasGoneWritesNothing) {
  const auto [near, far] = connect_new_sides();
  Bytes& target = far.side->keep(blank(large_bytes));
  Bytes& word = far.side->keep(Bytes(8));
  const Bytes& data = near.side->keep(pattern(large_bytes, 1));
  const RemoteKey key = far.side->open(target);
  const auto put_and_flush = [&, &end = near](const RemoteKey& signal_key) {
    const Signal signal{.update = add_one, .key = &signal_key};
    end.side->watch(end->put(end.endpoint, key, 0, data, {.signal = signal}));
    return await(end, end->flush(end.endpoint));
  };
  // The second time, the key is known to be stale.
  const RemoteKey stale = far.side->stale_key(word);
  for (int time = 0; time < 2; ++time) EXPECT_EQ(put_and_flush(stale), Status::invalid_key);
  EXPECT_TRUE(is_blank(target));
  EXPECT_EQ(word, Bytes(8));

  EXPECT_EQ(put_and_flush(far.side->open(word)), Status::ok);
  EXPECT_TRUE(is_pattern(target, 1));
  EXPECT_EQ(word[0], std::byte{1});
  EXPECT_EQ(near.side->count("ib_bytes_written"), large_bytes);
}

class IbDeregistering : public IbRig {
 protected:
  // Returns the status of the access, which an atomic follows. A real NIC may have been too
  // quick to be cut short.
  Status cut_short(Path path) {
    constexpr std::size_t size_bytes = 4 * long_bytes;
    link_ = connect_new_sides({{"peer_timeout", model != nullptr ? "20s" : "5s"}});
    const End near = link_.near;
    Side& owner = *link_.far.side;
    Bytes& memory = owner.keep(pattern(size_bytes, 1));
    Bytes& buffer = near.side->keep(pattern(size_bytes, 2));
    const Region region = owner.worker.register_memory(memory).value();
    const RemoteKey key = owner.key_of(region);
    const Bytes later = blank(size_bytes);
    const Outcome* access = nullptr;
    reach_mid_transfer(*this, link_, [&] {
      access = &near.side->watch(path == Path::put ? near->put(near.endpoint, key, 0, buffer)
                                                   : near->get(near.endpoint, key, 0, buffer));
    });
    Bytes& counter = owner.keep(Bytes(8));
    near.side->watch(near->atomic(near.endpoint, owner.open(counter), 0, add_one));
    EXPECT_EQ(owner.worker.deregister(region), Status::ok);
    std::ranges::copy(later, memory.begin());
    if (model != nullptr) model->resume();

    if (await(*access) == Status::ok) {
      EXPECT_TRUE(model == nullptr && is_pattern(buffer, path == Path::put ? 2 : 1));
    }
    EXPECT_EQ(await(near, near->flush(near.endpoint)), access->status);
    EXPECT_EQ(counter[0], std::byte{1});
    expect_working(*this, link_);
    EXPECT_TRUE(is_blank(memory));
    std::printf("it ends with %s\n", to_string(access->status).data());
    return access->status;
  }

  Link link_;
};

TEST_F(IbDeregistering, EndsAPutThatIsUnderWay) {
  const Status status = cut_short(Path::put);
  EXPECT_TRUE(status == Status::invalid_key || status == Status::ok) << status;
}

TEST_F(IbDeregistering, EndsAGetThatIsUnderWay) {
  const Status status = cut_short(Path::get);
  EXPECT_TRUE(status == Status::invalid_key || status == Status::ok) << status;
}

TEST_F(IbDeregistering, EndsOnlyTheGetThoughItsDenialIsLost) {
  KEEL_SKIP_UNLESS_ON_MODEL();
  model->set_behaviour({.retry_time = 20ms, .denies_within_read = false});
  EXPECT_EQ(cut_short(Path::get), Status::invalid_key);
}

TEST_F(IbDeregistering, DoesNotEndATransferOfTheOwners) {
  const Link link = connect_new_sides();
  const auto [near, far] = link;
  Bytes& from = near.side->keep(pattern(long_bytes, 1));
  Bytes& to = far.side->keep(blank(long_bytes));
  const Region source = near->register_memory(from).value();
  const Region destination = far->register_memory(to).value();
  const Outcome& receive = far.side->watch(far->receive({.tag = 1}, to));
  reach_mid_transfer(*this, link,
                     [&, &end = near] { end.side->watch(end->send(end.endpoint, 1, from)); });
  EXPECT_EQ(near->deregister(source), Status::ok);
  EXPECT_EQ(far->deregister(destination), Status::ok);
  if (model != nullptr) model->resume();
  EXPECT_EQ(await(receive), Status::ok);
  EXPECT_TRUE(is_pattern(to, 1));
  EXPECT_EQ(far.side->count("bytes_streamed_in"), 0U);
}

TEST_F(IbDenial, AGracefulCloseCarriesOutWhatWaitsBehindADenial) {
  const auto [near, far] = connect_new_sides();
  Bytes& target = far.side->keep(blank(large_bytes));
  const Bytes& data = near.side->keep(pattern(large_bytes, 1));
  near.side->watch(near->put(near.endpoint, far.side->stale_key(target), 0, data));
  near.side->watch(near->put(near.endpoint, far.side->open(target), 0, data));
  const Outcome& far_close = far.side->watch(far->close(far.endpoint));
  EXPECT_EQ(await(near, near->close(near.endpoint)), Status::ok);
  EXPECT_TRUE(is_pattern(target, 1));
  EXPECT_EQ(await(far_close), Status::ok);
}

using IbDeniedRead = IbModelRig;

TEST_F(IbDeniedRead, IsStreamedInstead) {
  const Link link = connect_new_sides();
  model->fail_request(2, IBV_WC_REM_ACCESS_ERR, IBV_WR_RDMA_READ);
  const Flow flow(link, Path::read, long_bytes);
  await_flows(*this, {&flow, 1});
  flow.expect_truth();
  EXPECT_EQ(link.far.side->count("bytes_streamed_in"), long_bytes);
}

}  // namespace
}  // namespace keel::test
