// The RMA workload: puts, gets, atomics, flushes and fences, both valid and invalid.
#include <algorithm>

#include "sim/workload/regions.hpp"

namespace keel::detail::sim {
namespace {

// More atomics on one word would make the linearizability check slow.
constexpr std::size_t max_atomics_per_word = 6;

Atomic pick_atomic(Random& random) {
  const auto op = static_cast<AtomicOp>(random.below(8));
  const bool is_bitwise = op >= AtomicOp::bit_and && op <= AtomicOp::bit_xor;
  const auto type = static_cast<AtomicType>(random.below(is_bitwise ? 4 : 6));
  // Small operands repeat often, so that comparisons both succeed and fail.
  const auto small = static_cast<int>(random.below(7)) - 3;
  if (type == AtomicType::float32) return Atomic::of(op, static_cast<float>(small) / 2);
  if (type == AtomicType::float64) return Atomic::of(op, static_cast<double>(small) / 2);
  const std::uint64_t mask = width_bytes(type) == 4 ? 0xffff'ffff : ~std::uint64_t{0};
  const auto operand =
      random.pick<std::uint64_t>({static_cast<std::uint64_t>(small), random.next()});
  return {op, type, operand & mask, random.pick<std::uint64_t>({0, 0, 1, mask})};
}

class RmaWorkload final : public Workload {
 public:
  RmaWorkload(Run& run, RegionWorkload& regions) : Workload(run), regions_(regions) {}

  std::vector<Action> actions() override {
    const auto action_of = [this](unsigned weight, Post post) {
      const auto perform = [this, post](Actor& actor) {
        const std::optional<TargetRef> dest = run_.pick_target(actor);
        const std::optional<HostId> remote = dest ? dest->remote_host() : std::nullopt;
        if (!dest || !remote) return;
        if (RegionRecord* region = regions_.pick(*remote)) (this->*post)({actor, *dest, *region});
      };
      return Action{weight * regions_.weight_factor(), perform};
    };
    return {action_of(7, &RmaWorkload::put),    action_of(5, &RmaWorkload::get),
            action_of(6, &RmaWorkload::atomic), action_of(4, &RmaWorkload::flush),
            action_of(2, &RmaWorkload::fence),  action_of(3, &RmaWorkload::sequence)};
  }

  // This flush clears any unreported error, so that the next round starts without one.
  void verify() override {
    for (Actor& actor : run_.actors()) {
      if (!actor.alive()) continue;
      const Status status = actor.worker().test(actor.worker().flush()).status;
      run_.expect(status != Status::pending, "a flush of {} waits, with no endpoint", actor.name());
    }
  }

 private:
  struct Site {
    Actor& actor;
    TargetRef dest;
    RegionRecord& region;
  };
  using Post = void (RmaWorkload::*)(const Site&);

  // Independent actions seldom share an endpoint and a region, so this posts several that do.
  void sequence(const Site& site) {
    Random& random = run_.random();
    for (auto left = random.between(2, 5); left > 0 && site.actor.alive(); --left) {
      const Post post = random.pick({&RmaWorkload::put, &RmaWorkload::get, &RmaWorkload::atomic});
      (this->*post)(site);
      if (random.chance(0.6)) fence(site);
    }
    if (random.chance(0.7)) flush(site);
  }

  RmaAccess& open(const Site& site, RmaAccess access, std::string_view name, Rights right) {
    Random& random = run_.random();
    access.region = &site.region;
    access.operation = &run_.requests().create(site.actor, name, site.dest);
    access.operation->deadline = run_.pick_deadline();
    access.posted_tick = access.operation->posted_tick;
    access.require(site.region, right);
    if (random.chance(0.03)) {
      const std::uint64_t size_bytes = site.region.size_bytes;
      access.offset = random.pick<std::uint64_t>({size_bytes + 1 - access.length, size_bytes + 1,
                                                  0 - std::max<std::uint64_t>(access.length, 1)});
      access.errors.push_back(Status::out_of_bounds);
    }
    if (random.chance(0.25)) regions_.race_with_owner(site.region);
    return regions_.model().add(std::move(access));
  }

  RmaAccess& open_transfer(const Site& site, AccessKind kind, std::string_view name, Rights right) {
    const std::size_t room = site.region.size_bytes - data_offset;
    RmaAccess access{.kind = kind, .length = std::min(run_.pick_size(), room)};
    access.reads = kind == AccessKind::get;
    const std::size_t slack = room - access.length;
    access.offset =
        data_offset + run_.random().pick<std::size_t>({0, slack, run_.random().below(slack + 1)});
    RmaAccess& opened = open(site, std::move(access), name, right);
    opened.operation->buffer = Buffer(opened.length, run_.random());
    return opened;
  }

  void add_signal(RmaAccess& access) {
    Random& random = run_.random();
    RegionRecord* region =
        random.chance(0.6) ? access.region : regions_.pick(access.region->owner->host());
    if (region == nullptr || region->signals == signal_words) return;
    access.signal_region = region;
    access.signal_offset = (atomic_words + region->signals++) * word_bytes;
    access.atomic = {random.pick({AtomicOp::swap, AtomicOp::add}),
                     random.pick({AtomicType::uint32, AtomicType::uint64}),
                     access.operation->number};
    access.require(*region, Rights::write);
    if (random.chance(0.03)) {
      access.signal_offset = region->size_bytes / word_bytes * word_bytes + word_bytes;
      access.errors.push_back(Status::out_of_bounds);
    }
  }

  void put(const Site& site) {
    RmaAccess& access = open_transfer(site, AccessKind::put, "put", Rights::write);
    Operation& put = *access.operation;
    put.buffer.fill(put.number);
    if (run_.random().chance(0.4)) add_signal(access);

    const RemoteKey key = regions_.key_for(access, site.region);
    RemoteKey signal_key;
    PutOptions options{.deadline = put.deadline};
    if (access.signal_region != nullptr) {
      signal_key = regions_.key_for(access, *access.signal_region);
      options.signal = {access.signal_offset, access.atomic,
                        access.signal_region == &site.region ? nullptr : &signal_key};
    }
    run_.requests().post(put, [&](Worker& worker, const ConstBuffers& data) {
      return worker.put(site.dest.target, key, access.offset, data, options);
    });
  }

  void get(const Site& site) {
    RmaAccess& access = open_transfer(site, AccessKind::get, "get", Rights::read);
    Operation& get = *access.operation;
    get.on_end = [this, &access](const Operation&) { record_read(access); };
    const RemoteKey key = regions_.key_for(access, site.region);
    run_.requests().post(get, [&](Worker& worker, const MutableBuffers& buffer) {
      return worker.get(site.dest.target, key, access.offset, buffer, get.deadline);
    });
  }

  void atomic(const Site& site) {
    Random& random = run_.random();
    const std::size_t word = random.chance(0.7) ? 0 : random.below(atomic_words);
    if (++site.region.atomics.at(word) > max_atomics_per_word) return;
    RmaAccess planned{.kind = AccessKind::atomic, .atomic = pick_atomic(random)};
    planned.length = width_bytes(planned.atomic.type);
    planned.offset = word * word_bytes + (planned.length == 4 ? 4 * random.below(2) : 0);
    planned.reads = random.chance(0.6);
    if (random.chance(0.02)) {
      planned.offset += random.between(1, 3);
      planned.errors.push_back(Status::invalid_argument);
    }
    RmaAccess& access = open(site, std::move(planned), "atomic", Rights::atomic);
    if (access.offset % access.length != 0) access.errors.push_back(Status::invalid_argument);
    Operation& atomic = *access.operation;
    if (access.reads) {
      atomic.buffer = Buffer(access.length);
      atomic.on_end = [this, &access](const Operation&) { record_read(access); };
    }
    const RemoteKey key = regions_.key_for(access, site.region);
    void* fetched = access.reads ? atomic.buffer.whole().data() : nullptr;
    run_.requests().post(atomic, [&](Worker& worker) {
      return worker.atomic(site.dest.target, key, access.offset, access.atomic, fetched,
                           atomic.deadline);
    });
  }

  void record_read(RmaAccess& access) {
    const Operation& read = *access.operation;
    const Status status = read.outcome.status;
    const bool is_get = access.kind == AccessKind::get;
    access.seen = read.buffer.contents();
    run_.check(read.buffer.gaps_are_blank(), read, "wrote beside its buffer");
    run_.check(!is_get || std::ranges::count(access.seen, poison) == 0, read,
               "read memory that had been deregistered");
    // A get that fails midway may have written some of its bytes.
    const bool may_have_written =
        status == Status::ok || read.unreported || (is_get && status != Status::cancelled);
    run_.check((may_have_written && access.is_valid()) || read.buffer.holds(0, 0), read,
               "had to fail, and wrote to its buffer");
  }

  void flush(const Site& site) {
    const TargetRef dest = run_.random().chance(0.3) ? TargetRef{} : site.dest;
    Operation& flush = run_.requests().create(site.actor, "flush", dest);
    flush.deadline = run_.pick_deadline();
    regions_.model().add_flush(flush);
    // The flush's promise must hold at the moment of completion, so the owner reads its memory.
    flush.on_end = [this, &region = site.region](const Operation&) {
      regions_.local_read(*region.owner);
    };
    // No retry: `limit_reached` may be an earlier access's error, which is reported only once.
    run_.requests().track(flush, site.actor.try_call([&](Worker& worker) {
      return worker.flush(dest.target, flush.deadline);
    }));
  }

  void fence(const Site& site) {
    TargetRef dest = run_.random().chance(0.3) ? TargetRef{} : site.dest;
    run_.count_operation();
    run_.note(site.actor, "fence");
    const Status status =
        site.actor.call([&](Worker& worker) { return worker.fence(dest.target); });
    if (status != Status::ok) return;
    dest.resolve(site.actor);
    if (dest.target.is_any() || dest.ep != nullptr) regions_.model().add_fence(site.actor, dest.ep);
  }

  RegionWorkload& regions_;
};

}  // namespace

void add_rma(Run& run, RegionWorkload& regions) {
  run.add(std::make_unique<RmaWorkload>(run, regions));
}

}  // namespace keel::detail::sim
