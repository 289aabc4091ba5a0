// Which accesses go direct, and that those keep the promises of requests.
#include <cstring>
#include <deque>
#include <random>

#include "keel/context.hpp"
#include "ofi/rig.hpp"
#include "ofi/wire.hpp"

namespace keel::test {
namespace {

constexpr std::array<std::size_t, 2> small_and_large{8, rendezvous_bytes};

void post_read(const Owner& owner, Data& buffer, std::uint64_t key = 5) {
  must(fi_read(owner.initiator.endpoint, buffer.data(), buffer.size(), nullptr, owner.address, 0,
               key, nullptr));
}

void post_write(const Owner& owner, const Data& data, std::uint64_t offset = 0) {
  must(fi_write(owner.initiator.endpoint, data.data(), data.size(), nullptr, owner.address, offset,
                5, nullptr));
}

// A target that gives its key, and replies to requests without carrying them out.
struct IdleHandler {
  explicit IdleHandler(const Site& site) {
    FabricName name{};
    std::memcpy(name.data(), worker.short_address().value().data(), short_address_bytes);
    address = site.insert(name);
    worker.on_active(ofi::key_request_handler, [this](const ActiveMessage& request) {
      std::vector<std::byte> reply;
      ofi::start_header(reply, ofi::KeyReply{.key = 5});
      reply.insert(reply.end(), key.begin(), key.end());
      (void)worker.send_active(request.message.source, ofi::key_reply_handler, reply, {});
    });
    worker.on_active(ofi::request_handler, [this](ActiveMessage request) {
      ++requests;
      const ofi::RmaReply reply{ofi::take_head<ofi::RmaRequest>(request.header)->id};
      (void)worker.send_active(request.message.source, ofi::reply_handler, {&reply, sizeof reply},
                               {});
    });
  }

  Data memory = Data(rendezvous_bytes);
  Context context = Context::create().value();
  Worker worker = context.create_worker().value();
  std::vector<std::byte> key =
      context.pack_key(context.register_memory(std::as_writable_bytes(std::span(memory))).value())
          .value();
  fi_addr_t address = FI_ADDR_NOTAVAIL;
  int requests = 0;
};

TEST_P(OfiPair, OnlyAccessesThatNeedTheTargetsHandlerReachIt) {
  IdleHandler target(*site);
  const auto is_request = [&](ssize_t posted) {
    must(posted);
    const int before = target.requests;
    while (one.is_quiet()) target.worker.progress();
    one.succeed();
    return target.requests > before;
  };
  const Data large = patterned(rendezvous_bytes);
  const auto write = [&](const Data& data, std::uint64_t flags = 0) {
    return write_with(one, target.address, data, {{0, data.size(), 5}}, flags);
  };
  EXPECT_TRUE(is_request(write(large)));  // which learns the key
  EXPECT_FALSE(is_request(write(large)));
  EXPECT_TRUE(target.memory == large);
  if (GetParam() != "tcp") {
    Data back(large.size());
    EXPECT_FALSE(is_request(
        fi_read(one.endpoint, back.data(), back.size(), nullptr, target.address, 0, 5, nullptr)));
    EXPECT_TRUE(back == large);
  }

  const Data word(8);
  const auto add = [&](fi_datatype type) {
    return fi_atomic(one.endpoint, word.data(), 1, nullptr, target.address, 0, 5, type, FI_SUM,
                     nullptr);
  };
  EXPECT_EQ(is_request(write(word)), GetParam() != "ib");
  EXPECT_EQ(is_request(add(FI_INT64)), GetParam() != "ib");
  EXPECT_TRUE(is_request(add(FI_INT16)));
  EXPECT_TRUE(is_request(write(word, FI_INJECT)));
  EXPECT_TRUE(is_request(write(large, FI_REMOTE_CQ_DATA)));
  EXPECT_TRUE(
      is_request(write_with(one, target.address, large, {{0, 8, 5}, {8, large.size(), 5}}, 0)));
}

TEST(OfiDirect, ALargeReadOnOneHostCompletesWhileItsTargetIsNotDriven) {
  Data memory = patterned(rendezvous_bytes);
  Site site;
  Owner owner(site, site.add_node());
  owner.add_known_region(memory, 5);
  Data buffer(memory.size());
  post_read(owner, buffer);
  EXPECT_EQ(owner.initiator.succeed().flags, FI_RMA | FI_READ);
  EXPECT_TRUE(buffer == memory);
}

TEST(OfiDirect, AReadOvertakesASendOnlyIfTheClientAllowsIt) {
  Data memory = patterned(rendezvous_bytes);
  Site site;
  for (const bool is_ordered : {true, false}) {
    Owner owner(site, is_ordered ? site.add_node() : add_unordered_node(site));
    owner.add_known_region(memory, 5);
    must(fi_tinject(owner.initiator.endpoint, nullptr, 0, owner.address, 1));
    std::array<Data, 2> buffers{Data(memory.size()), Data(memory.size())};
    for (Data& buffer : buffers) post_read(owner, buffer);
    EXPECT_EQ(owner.initiator.is_quiet(), is_ordered);
    for (int each = 0; each < 2; ++each) EXPECT_EQ(owner.serve(), 0);
    EXPECT_TRUE(buffers == (std::array{memory, memory}));
  }
}

TEST(OfiDirect, AnEndpointForgetsKeysOnceItKnowsTooMany) {
  Data memory(rendezvous_bytes);
  Data buffer(rendezvous_bytes);
  Site site;
  Owner owner(site, site.add_node());
  const auto is_first_known = [&] {
    post_read(owner, buffer, 0);
    const bool has_completed = !owner.initiator.is_quiet();
    EXPECT_EQ(owner.serve(), 0);
    return has_completed;
  };
  owner.add_known_region(memory, 0);
  for (std::uint64_t key = 1; key <= ofi::max_cached_keys; ++key) {
    if (key == ofi::max_cached_keys) {
      EXPECT_TRUE(is_first_known());
    }
    // The read is refused, and so moves no bytes, but it learns the key.
    fid_mr* region = owner.site.add_region(memory.data(), memory.size(), key, FI_REMOTE_WRITE);
    post_read(owner, buffer, key);
    ASSERT_EQ(owner.serve(), FI_EACCES);
    owner.site.close(region->fid);
  }
  EXPECT_FALSE(is_first_known());
  EXPECT_TRUE(is_first_known());
}

TEST_P(OfiPair, AKeyThatIsRegisteredAgainLeadsEachKindOfAccessToTheNewRegion) {
  std::deque<Data> memories;
  Owner owner(*site, one);
  // Leaves the initiator with a stale key, which is to the last of `memories` but one.
  const auto with_new_region = [&](const std::function<void(const Data&)>& access) {
    owner.site.close(owner.add_known_region(memories.emplace_back(rendezvous_bytes), 5)->fid);
    Data& memory = memories.emplace_back(patterned(rendezvous_bytes));
    fid_mr* region = owner.site.add_region(memory.data(), memory.size(), 5);
    access(memory);
    EXPECT_TRUE(memories.end()[-2] == Data(rendezvous_bytes));
    owner.site.close(region->fid);
  };
  for (const std::size_t size_bytes : small_and_large) {
    with_new_region([&](const Data& /*memory*/) {
      Data buffer(size_bytes);
      post_read(owner, buffer);
      EXPECT_EQ(owner.serve(), 0);
      EXPECT_TRUE(buffer == patterned(size_bytes));
    });
    with_new_region([&](const Data& memory) {
      const Data sent = patterned(size_bytes, 7);
      post_write(owner, sent);
      must(fi_tinject(one.endpoint, nullptr, 0, owner.address, 1));
      must(receive_with(owner.node, 1, 0, nullptr));
      owner.node.succeed();  // with no call on the initiator
      EXPECT_TRUE(std::equal(sent.begin(), sent.end(), memory.begin()));
      EXPECT_EQ(owner.serve(), 0);
    });
  }
  with_new_region([&](const Data& memory) {
    const std::uint64_t operand = 2;
    Data earlier(8);
    must(fi_fetch_atomic(one.endpoint, &operand, 1, nullptr, earlier.data(), nullptr, owner.address,
                         0, 5, FI_UINT64, FI_SUM, nullptr));
    EXPECT_EQ(owner.serve(), 0);
    EXPECT_EQ(std::tuple(earlier, memory[0]), std::tuple(patterned(8), 3));
  });
}

TEST_P(OfiPair, TheTargetsPresentRegionDecidesWhetherAnAccessIsBad) {
  Data narrow(rendezvous_bytes);
  Data wide(rendezvous_bytes + 1);
  const Data sent = patterned(rendezvous_bytes);
  Data buffer(rendezvous_bytes);
  Owner owner(*site, one);
  fid_mr* region = owner.add_known_region(narrow, 5);
  post_write(owner, sent, 1);
  EXPECT_EQ(owner.serve(), FI_EACCES);
  owner.site.close(region->fid);
  region = owner.site.add_region(wide.data(), wide.size(), 5, FI_REMOTE_WRITE);
  post_write(owner, sent, 1);
  EXPECT_EQ(owner.serve(), 0);
  post_read(owner, buffer);
  EXPECT_EQ(owner.serve(), FI_EACCES);
  owner.site.close(region->fid);
  post_write(owner, sent);
  EXPECT_EQ(owner.serve(), FI_EKEYREJECTED);
  EXPECT_TRUE(narrow == Data(rendezvous_bytes));
  EXPECT_TRUE(std::equal(sent.begin(), sent.end(), &wide[1]));
}

TEST_P(OfiPair, EachDomainHasItsOwnKeysAndAllItsEndpointsServeThem) {
  std::array<Data, 2> memories{patterned(rendezvous_bytes, 1), patterned(rendezvous_bytes, 2)};
  std::array<Owner, 2> owners{Owner(*site, one), Owner(*site, one)};
  for (const std::size_t index : {0, 1}) owners[index].add_known_region(memories[index], 5);
  for (int round = 0; round < 4; ++round) {
    for (const std::size_t index : {0, 1}) {
      Owner& owner = owners[index];
      if (round == 1) owner.address = site->insert(owner.site.add_node().name());
      Data buffer(rendezvous_bytes);
      post_read(owner, buffer);
      EXPECT_EQ(owner.serve(), 0);
      EXPECT_TRUE(buffer == memories[index]);
    }
  }
}

TEST_P(OfiPair, ACounterThatIsBoundAfterTheKeyWasGivenCountsEveryLaterAccess) {
  Data memory(rendezvous_bytes);
  const Data sent = patterned(rendezvous_bytes);
  for (const bool is_on_region : {true, false}) {
    Owner owner(*site, one);
    fid_mr* region = owner.add_known_region(memory, 5);
    fid* const counter = &owner.node.counter->fid;
    must(is_on_region ? fi_mr_bind(region, counter, FI_REMOTE_WRITE)
                      : fi_ep_bind(owner.node.endpoint, counter, FI_REMOTE_WRITE));
    for (int each = 0; each < 3; ++each) {
      post_write(owner, sent);
      EXPECT_EQ(owner.serve(), 0);
    }
    EXPECT_EQ(fi_cntr_read(owner.node.counter), 3U);
  }
}

TEST_P(OfiPair, DirectWritesAndWhatWaitsForThemFailWithTheirPeer) {
  Data memory(rendezvous_bytes);
  const Data sent = patterned(rendezvous_bytes);
  Owner owner(*site, one);
  owner.add_known_region(memory, 5);
  owner.site.close(owner.node.endpoint->fid);
  for (int each = 0; each < 3; ++each) post_write(owner, sent);
  for (int each = 0; each < 3; ++each) {
    const int error = one.next().err;
    EXPECT_TRUE(error != 0 && error != FI_EKEYREJECTED) << error;
  }
  EXPECT_TRUE(one.is_quiet());
  EXPECT_TRUE(memory == Data(rendezvous_bytes));
}

TEST_P(OfiPair, ClosingARegionEndsADirectAccessThatIsUnderWay) {
  const Data sent = patterned(8 << 20);
  const Data reused(sent.size(), 0xff);
  for (const bool is_write : {false, true}) {
    if (!is_write && GetParam() == "tcp") continue;  // that read is a request
    Data memory = sent;
    Data buffer(sent.size());
    Owner owner(*site, one);
    fid_mr* region = owner.add_known_region(memory, 5);
    is_write ? post_write(owner, sent) : post_read(owner, buffer);
    EXPECT_TRUE(owner.node.is_quiet());
    owner.site.close(region->fid);
    memory = reused;
    const int error = owner.serve();
    EXPECT_TRUE(error == FI_EKEYREJECTED || (error == 0 && (is_write || buffer == sent))) << error;
    EXPECT_EQ(std::memchr(buffer.data(), 0xff, buffer.size()), nullptr);
    EXPECT_TRUE(memory == reused);
  }
}

// Posts random accesses to two regions, and works out what each must find.
class RandomAccesses {
 public:
  RandomAccesses(Site& site, const Node& initiator) : owner_(site, initiator) {
    for (const std::uint64_t key : {0, 1})
      regions_[key] = owner_.add_known_region(memories_[key], key);
  }

  void run_round() {
    const std::uint64_t stale = random_() % 6;
    if (stale < regions_.size()) {
      owner_.site.close(regions_[stale]->fid);
      regions_[stale] = owner_.site.add_region(memories_[stale].data(), region_bytes, stale);
    }
    std::deque<Step> steps(1 + random_() % 8);
    std::uint64_t key = 0;
    for (Step& step : steps) post(step, key ^= random_() % 4 == 0 ? 1 : 0);
    for (std::size_t each = 0; each < steps.size(); ++each) ASSERT_EQ(owner_.serve(), 0);
    for (const Step& step : steps) ASSERT_TRUE(step.found == step.expected);
    ASSERT_TRUE(memories_ == expected_);
  }

 private:
  static constexpr std::size_t region_bytes = 70'016;

  struct Step {
    Data sent;
    Data found;
    Data expected;
  };

  void post(Step& step, std::uint64_t key) {
    const std::size_t offset = std::array{0, 0, 8, 3}[random_() % 4];
    const std::size_t size_bytes = std::array{8, 8, 3000, 70'000}[random_() % 4];
    unsigned char* const place = &expected_[key][offset];
    const std::uint64_t kind = random_() % 8;
    if (kind < 4) {
      step.sent = patterned(size_bytes, static_cast<unsigned>(random_() % 251));
      std::ranges::copy(step.sent, place);
      const std::uint64_t flags = kind == 0 && size_bytes == 8 ? FI_INJECT : 0;
      return must(write_with(owner_.initiator, owner_.address, step.sent,
                             {{offset, size_bytes, key}}, flags));
    }
    step.expected.assign(place, place + (kind < 6 ? size_bytes : 8));
    step.found.resize(step.expected.size());
    fid_ep* const from = owner_.initiator.endpoint;
    if (kind < 6) {
      return must(fi_read(from, step.found.data(), size_bytes, nullptr, owner_.address, offset, key,
                          nullptr));
    }
    step.sent = patterned(8);
    std::array<std::uint64_t, 2> words{};
    std::memcpy(words.data(), place, 8);
    std::memcpy(&words[1], step.sent.data(), 8);
    const std::uint64_t next = kind == 6 ? words[0] + words[1] : words[1];
    std::memcpy(place, &next, 8);
    must(kind == 6 ? fi_fetch_atomic(from, step.sent.data(), 1, nullptr, step.found.data(), nullptr,
                                     owner_.address, offset, key, FI_UINT64, FI_SUM, nullptr)
                   : fi_compare_atomic(from, step.sent.data(), 1, nullptr, step.expected.data(),
                                       nullptr, step.found.data(), nullptr, owner_.address, offset,
                                       key, FI_INT64, FI_CSWAP, nullptr));
  }

  std::array<Data, 2> memories_{Data(region_bytes), Data(region_bytes)};
  std::array<Data, 2> expected_ = memories_;
  Owner owner_;
  std::array<fid_mr*, 2> regions_{};
  std::mt19937_64 random_{1};  // NOLINT(cert-msc32-c,cert-msc51-cpp): each run is the same
};

TEST_P(OfiPair, AccessesKeepTheirOrderAcrossBothPathsAndStaleKeys) {
  RandomAccesses accesses(*site, one);
  for (int round = 0; round < 200 && !HasFailure(); ++round) accesses.run_round();
}

}  // namespace
}  // namespace keel::test
