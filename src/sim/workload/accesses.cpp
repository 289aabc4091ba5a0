// The family of remote memory access: puts, gets, atomics, flushes and fences, good and bad.
#include <algorithm>

#include "mem/key.hpp"
#include "sim/workload/areas.hpp"

namespace keel::detail::sim {
namespace {

// More would make the search for their order slow.
constexpr std::size_t most_atomics_on_a_word = 6;

Atomic pick_atomic(Random& random) {
  const auto op = static_cast<AtomicOp>(random.below(8));
  const bool is_bitwise = op >= AtomicOp::bit_and && op <= AtomicOp::bit_xor;
  const auto type = static_cast<AtomicType>(random.below(is_bitwise ? 4 : 6));
  // Small values recur, so that comparisons go both ways.
  const auto small = static_cast<int>(random.below(7)) - 3;
  if (type == AtomicType::float32) return Atomic::of(op, static_cast<float>(small) / 2);
  if (type == AtomicType::float64) return Atomic::of(op, static_cast<double>(small) / 2);
  const std::uint64_t mask = width_bytes(type) == 4 ? 0xffff'ffff : ~std::uint64_t{0};
  const auto operand =
      random.pick<std::uint64_t>({static_cast<std::uint64_t>(small), random.next()});
  return {op, type, operand & mask, random.pick<std::uint64_t>({0, 0, 1, mask})};
}

void require_right(Touch& touch, const Area& area, Rights right) {
  if ((area.rights | right) != area.rights) touch.flaws.push_back(Status::access_denied);
}

class Accesses final : public Family {
 public:
  Accesses(Run& run, Areas& areas) : run_(run), areas_(areas) {}

  std::vector<Action> actions() override {
    const auto aimed = [this](unsigned weight, Post post) {
      const auto perform = [this, post](Actor& actor) {
        const std::optional<Addressee> addressee = run_.pick_addressee(actor);
        const std::optional<HostId> far = addressee ? addressee->far_host() : std::nullopt;
        if (!addressee || !far) return;
        if (Area* area = areas_.pick(*far)) (this->*post)({actor, *addressee, *area});
      };
      return Action{weight * areas_.emphasis(), perform};
    };
    return {aimed(7, &Accesses::put),   aimed(5, &Accesses::get),   aimed(6, &Accesses::atomic),
            aimed(4, &Accesses::flush), aimed(2, &Accesses::fence), aimed(3, &Accesses::sequence)};
  }

  // The next round starts with no error to report.
  void audit() override {
    for (Actor& actor : run_.actors()) {
      if (actor.alive() && actor.worker().test(actor.worker().flush()).status == Status::pending) {
        run_.fail(fmt::format("a flush of {} waits, with no endpoint", host_name(actor.host())));
      }
    }
  }

 private:
  struct Aim {
    Actor& actor;
    Addressee addressee;
    Area& area;
  };
  using Post = void (Accesses::*)(const Aim&);

  // Single actions seldom meet on one endpoint and one region.
  void sequence(const Aim& aim) {
    Random& random = run_.random();
    for (auto left = random.between(2, 5); left > 0 && aim.actor.alive(); --left) {
      (this->*random.pick<Post>({&Accesses::put, &Accesses::get, &Accesses::atomic}))(aim);
      if (random.chance(0.6)) fence(aim);
    }
    if (random.chance(0.7)) flush(aim);
  }

  Touch& open(const Aim& aim, Touch touch, std::string_view name, Rights right) {
    Random& random = run_.random();
    touch.area = &aim.area;
    touch.operation = &run_.ledger().open(aim.actor, name, aim.addressee);
    touch.operation->deadline = run_.pick_deadline();
    touch.posted_turn = touch.operation->posted_turn;
    require_right(touch, aim.area, right);
    if (random.chance(0.03)) {
      const std::uint64_t size_bytes = aim.area.size_bytes;
      touch.offset = random.pick<std::uint64_t>({size_bytes + 1 - touch.length, size_bytes + 1,
                                                 0 - std::max<std::uint64_t>(touch.length, 1)});
      touch.flaws.push_back(Status::out_of_bounds);
    }
    if (random.chance(0.25)) areas_.ambush(aim.area);
    return areas_.model().add(std::move(touch));
  }

  Touch& open_transfer(const Aim& aim, Touch::Kind kind, std::string_view name, Rights right) {
    const std::size_t room = aim.area.size_bytes - Area::data_offset;
    Touch touch{.kind = kind, .length = std::min(run_.pick_size(), room)};
    touch.reads = kind == Touch::Kind::get;
    const std::size_t slack = room - touch.length;
    touch.offset = Area::data_offset +
                   run_.random().pick<std::size_t>({0, slack, run_.random().below(slack + 1)});
    Touch& opened = open(aim, std::move(touch), name, right);
    opened.operation->buffer = Buffer(opened.length, run_.random());
    return opened;
  }

  // A key that overstates its region gets a bad access past the initiator, for the target to judge.
  RemoteKey key_for(const Touch& touch, const Area& area) {
    if (touch.flaws.empty() || run_.random().chance(0.5)) return area.key;
    KeyFields fields = KeyAccess::fields(area.key);
    fields.rights = Rights::all;
    fields.size_bytes *= 2;
    return KeyAccess::make(fields);
  }

  void add_signal(Touch& touch) {
    Random& random = run_.random();
    Area* area = random.chance(0.6) ? touch.area : areas_.pick(touch.area->owner->host());
    if (area == nullptr || area->signals == Area::signal_words) return;
    touch.signal_area = area;
    touch.signal_offset = (Area::atomic_words + area->signals++) * Area::word_bytes;
    touch.atomic = {random.pick({AtomicOp::swap, AtomicOp::add}),
                    random.pick({AtomicType::uint32, AtomicType::uint64}), touch.operation->number};
    require_right(touch, *area, Rights::write);
    if (random.chance(0.03)) {
      touch.signal_offset =
          area->size_bytes / Area::word_bytes * Area::word_bytes + Area::word_bytes;
      touch.flaws.push_back(Status::out_of_bounds);
    }
  }

  void put(const Aim& aim) {
    Touch& touch = open_transfer(aim, Touch::Kind::put, "put", Rights::write);
    Operation& put = *touch.operation;
    put.buffer.fill(put.number);
    put.on_end = [this](const Operation& ended) {
      run_.check(ended.buffer.holds(ended.number, ended.buffer.size()), ended,
                 "changed its buffer");
    };
    if (run_.random().chance(0.4)) add_signal(touch);

    const RemoteKey key = key_for(touch, aim.area);
    RemoteKey signal_key;
    PutOptions options{.deadline = put.deadline};
    if (touch.signal_area != nullptr) {
      signal_key = key_for(touch, *touch.signal_area);
      options.signal = {touch.signal_offset, touch.atomic,
                        touch.signal_area == &aim.area ? nullptr : &signal_key};
    }
    run_.ledger().follow(put, put.buffer.lend<const std::byte>([&](const ConstBuffers& data) {
      return aim.actor.call([&](Worker& worker) {
        return worker.put(aim.addressee.target, key, touch.offset, data, options);
      });
    }));
  }

  void get(const Aim& aim) {
    Touch& touch = open_transfer(aim, Touch::Kind::get, "get", Rights::read);
    Operation& get = *touch.operation;
    get.on_end = [this, &touch](const Operation&) { take_reading(touch); };
    const RemoteKey key = key_for(touch, aim.area);
    run_.ledger().follow(get, get.buffer.lend<std::byte>([&](const MutableBuffers& buffer) {
      return aim.actor.call([&](Worker& worker) {
        return worker.get(aim.addressee.target, key, touch.offset, buffer, get.deadline);
      });
    }));
  }

  void atomic(const Aim& aim) {
    Random& random = run_.random();
    const std::size_t word = random.chance(0.7) ? 0 : random.below(Area::atomic_words);
    if (++aim.area.atomics.at(word) > most_atomics_on_a_word) return;
    Touch planned{.kind = Touch::Kind::atomic, .atomic = pick_atomic(random)};
    planned.length = width_bytes(planned.atomic.type);
    planned.offset = word * Area::word_bytes + (planned.length == 4 ? 4 * random.below(2) : 0);
    planned.reads = random.chance(0.6);
    if (random.chance(0.02)) {
      planned.offset += random.between(1, 3);
      planned.flaws.push_back(Status::invalid_argument);
    }
    Touch& touch = open(aim, std::move(planned), "atomic", Rights::atomic);
    if (touch.offset % touch.length != 0) touch.flaws.push_back(Status::invalid_argument);
    Operation& atomic = *touch.operation;
    if (touch.reads) {
      atomic.buffer = Buffer(touch.length);
      atomic.on_end = [this, &touch](const Operation&) { take_reading(touch); };
    }
    const RemoteKey key = key_for(touch, aim.area);
    void* fetched = touch.reads ? atomic.buffer.whole().data() : nullptr;
    run_.ledger().follow(atomic, aim.actor.call([&](Worker& worker) {
      return worker.atomic(aim.addressee.target, key, touch.offset, touch.atomic, fetched,
                           atomic.deadline);
    }));
  }

  void take_reading(Touch& touch) {
    const Operation& read = *touch.operation;
    const Status status = read.outcome.status;
    const bool is_get = touch.kind == Touch::Kind::get;
    touch.seen = read.buffer.contents();
    run_.check(read.buffer.gaps_are_blank(), read, "wrote beside its buffer");
    run_.check(!is_get || std::ranges::count(touch.seen, poison) == 0, read,
               "read memory that had been deregistered");
    // A get that breaks off may have brought some of its bytes.
    const bool may_have_written =
        status == Status::ok || read.unreported || (is_get && status != Status::cancelled);
    run_.check((may_have_written && touch.flaws.empty()) || read.buffer.holds(0, 0), read,
               "had to fail, and wrote to its buffer");
  }

  void flush(const Aim& aim) {
    const Addressee addressee = run_.random().chance(0.3) ? Addressee{} : aim.addressee;
    Operation& flush = run_.ledger().open(aim.actor, "flush", addressee);
    flush.deadline = run_.pick_deadline();
    areas_.model().add_flush(flush);
    // Then the memory must be as the flush has promised, and not only later.
    flush.on_end = [this, &area = aim.area](const Operation&) { areas_.look(*area.owner); };
    // Its `limit_reached` may be an earlier access's, which a second call would not report again.
    run_.ledger().follow(flush, aim.actor.try_call([&](Worker& worker) {
      return worker.flush(addressee.target, flush.deadline);
    }));
  }

  void fence(const Aim& aim) {
    Addressee addressee = run_.random().chance(0.3) ? Addressee{} : aim.addressee;
    run_.count_operation();
    if (Trace* trace = run_.simulation().trace()) trace->mark(aim.actor.host(), "call", "fence");
    if (aim.actor.call([&](Worker& worker) { return worker.fence(addressee.target); }) !=
        Status::ok)
      return;
    addressee.resolve(aim.actor);
    if (addressee.target.is_any() || addressee.tie != nullptr) {
      areas_.model().add_fence(aim.actor, addressee.tie);
    }
  }

  Run& run_;
  Areas& areas_;
};

}  // namespace

std::unique_ptr<Family> make_accesses(Run& run, Areas& areas) {
  return std::make_unique<Accesses>(run, areas);
}

}  // namespace keel::detail::sim
