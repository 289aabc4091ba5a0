// Fences and flushes order random accesses, whether they go by the NIC or by packets.
#include <algorithm>
#include <cstring>
#include <random>
#include <set>

#include "mem/key.hpp"
#include "transports/ib/faults/flow.hpp"

namespace keel::test {
namespace {

constexpr std::size_t cell_count = 4;
constexpr std::size_t cell_bytes = 40 * kib;

// Each access starts at a cell's first word. Two on one cell have a fence or a flush between them,
// so all must have the effect that they have, one after the other, on `reference_`.
class Accessor {
 public:
  Accessor(IbRig& rig, const Link& link, std::uint64_t seed)
      : rig_(rig),
        link_(link),
        random_(seed),
        reference_(pattern(cell_count * cell_bytes, seed)),
        memory_(link.far.side->keep(reference_)) {
    keys_[0] = link.far.side->open(memory_);
    keys_[1] = link.far.side->open(memory_);
    detail::KeyFields by_packets = detail::KeyAccess::fields(keys_[0]);
    by_packets.rkey = {};
    keys_[2] = detail::KeyAccess::make(by_packets);
  }

  void step() {
    const std::size_t choice = below(40);
    if (choice < 12) return put(choice < 4);
    if (choice < 20) return get();
    if (choice < 30) return update();
    if (choice == 30) return flush();
    if (choice == 31) return use_stale_key();
    (choice % 2 == 0 ? link_.near : link_.far)->progress();
  }

  void flush() {
    EXPECT_EQ(rig_.await(link_.near, link_.near->flush(link_.near.endpoint)),
              std::exchange(flush_status_, Status::ok));
    EXPECT_TRUE(std::memcmp(memory_.data(), reference_.data(), memory_.size()) == 0);
    for (const Fetch& fetch : std::exchange(fetches_, {})) {
      EXPECT_EQ(rig_.await(*fetch.outcome), Status::ok);
      EXPECT_TRUE(*fetch.buffer == fetch.expected);
    }
    unordered_.clear();
  }

 private:
  struct Fetch {
    const Outcome* outcome;
    const Bytes* buffer;
    Bytes expected;
  };

  std::size_t below(std::size_t limit) { return random_() % limit; }
  const RemoteKey& any_key() { return keys_[below(keys_.size())]; }
  std::size_t any_size() { return std::array{std::size_t{8}, kib, 13 * kib, cell_bytes}[below(4)]; }
  const Outcome& watch(Request request) { return link_.near.side->watch(request); }

  // Returns the offsets of two cells that follow each other, and claims `count` of them.
  std::array<std::size_t, 2> claim(std::size_t count = 1) {
    const std::size_t first = below(cell_count);
    const std::array offsets{first * cell_bytes, (first + 1) % cell_count * cell_bytes};
    if (unordered_.contains(offsets[0]) || unordered_.contains(offsets[count - 1])) {
      link_.near->fence(link_.near.endpoint);
      unordered_.clear();
    }
    unordered_.insert(offsets.begin(), offsets.begin() + count);
    return offsets;
  }

  Bytes expected_at(std::size_t offset, std::size_t size_bytes) const {
    return {&reference_[offset], &reference_[offset] + size_bytes};
  }

  Atomic apply_to_reference(std::size_t offset, AtomicOp op) {
    std::uint64_t word = 0;
    std::memcpy(&word, &reference_[offset], sizeof word);
    const Atomic atomic = Atomic::of(op, std::uint64_t{random_()}, word);
    word = op == AtomicOp::add ? word + atomic.operand : atomic.operand;
    std::memcpy(&reference_[offset], &word, sizeof word);
    return atomic;
  }

  void put(bool has_signal) {
    const auto [offset, next] = claim(has_signal ? 2 : 1);
    const Bytes& data = link_.near.side->keep(pattern(any_size(), random_()));
    std::ranges::copy(data, &reference_[offset]);
    PutOptions options;
    if (has_signal) options.signal = {next, apply_to_reference(next, AtomicOp::add), &any_key()};
    watch(link_.near->put(link_.near.endpoint, any_key(), offset, data, options));
  }

  void get() {
    const std::size_t offset = claim()[0];
    Bytes& buffer = link_.near.side->keep(blank(any_size()));
    fetches_.push_back({&watch(link_.near->get(link_.near.endpoint, any_key(), offset, buffer)),
                        &buffer, expected_at(offset, buffer.size())});
  }

  void update() {
    const std::size_t offset = claim()[0];
    const Bytes before = expected_at(offset, 8);
    const Atomic atomic = apply_to_reference(
        offset, std::array{AtomicOp::add, AtomicOp::swap, AtomicOp::compare_swap}[below(3)]);
    Bytes& buffer = link_.near.side->keep(blank(8));
    void* fetched = below(2) == 0 ? buffer.data() : nullptr;
    const Outcome& outcome =
        watch(link_.near->atomic(link_.near.endpoint, any_key(), offset, atomic, fetched));
    if (fetched != nullptr) fetches_.push_back({&outcome, &buffer, before});
  }

  void use_stale_key() {
    const Bytes& data = link_.near.side->keep(blank(any_size()));
    watch(link_.near->put(link_.near.endpoint, link_.far.side->stale_key(memory_), 0, data));
    flush_status_ = Status::invalid_key;
  }

  IbRig& rig_;
  Link link_;
  std::mt19937_64 random_;
  Bytes reference_;
  MutableBytes memory_;
  std::array<RemoteKey, 3> keys_;
  std::set<std::size_t> unordered_;
  std::vector<Fetch> fetches_;
  Status flush_status_ = Status::ok;
};

using IbOrder = IbRig;

TEST_F(IbOrder, RandomAccessesAgreeWithASequentialReference) {
  const std::uint64_t seeds = model != nullptr ? 8 : 2;
  for (std::uint64_t seed = 1; seed <= seeds && !HasFailure(); ++seed) {
    SCOPED_TRACE(testing::Message() << "seed " << seed);
    if (model != nullptr) model->set_seed(seed);
    // Half of the seeds have the least window, so that signals and flushes wait for credits.
    const Link link = connect_new_sides(
        {{"ib_pin_threshold", "32KiB"}, {"ib_receive_memory", seed % 2 == 0 ? "0" : "64MiB"}});
    std::array accessors{Accessor(*this, link, seed), Accessor(*this, link.reversed(), ~seed)};
    for (int step = 0; step < 600 && !HasFailure(); ++step) {
      for (Accessor& accessor : accessors) accessor.step();
    }
    for (Accessor& accessor : accessors) accessor.flush();
    EXPECT_GT(link.near.side->count("ib_bytes_written"), cell_bytes);
    EXPECT_GT(link.near.side->count("ib_bytes_sent"), cell_bytes);
    finish();
  }
}

}  // namespace
}  // namespace keel::test
