// The workload of batches: gets and puts of several blocks, their notifications, and their cancels.
#include <algorithm>

#include "sim/workload/regions.hpp"

namespace keel::detail::sim {
namespace {

constexpr HandlerId notification_handler = 50;
// More than one group holds.
constexpr std::size_t many_blocks = 300;

class BatchWorkload final : public Workload {
 public:
  BatchWorkload(Run& run, RegionWorkload& regions) : Workload(run), regions_(regions) {}

  std::vector<Action> actions() override {
    return {{3 * regions_.weight_factor(), [this](Actor& actor) { start(actor); }}};
  }

  void set_up(Actor& actor) override {
    actor.worker().on_active(notification_handler, [this, &actor](const ActiveMessage& got) {
      on_notification(actor, got);
    });
  }

  void verify() override {
    for (; verified_ < batches_.size(); ++verified_) {
      const Batch& batch = batches_[verified_];
      const Operation& operation = *batch.operation;
      const bool is_ok = operation.outcome.status == Status::ok;
      run_.check(!batch.has_notified || is_ok || operation.unreported, operation,
                 "failed, and gave its notification");
      const EndpointRecord* ep = operation.dest.ep;
      if (!is_ok || !batch.notifies || batch.has_notified || ep == nullptr) continue;
      run_.check(!ep->closed_in_order() || run_.surviving_peer(*ep) == nullptr, operation,
                 "never gave its notification, though its endpoint closed in good order");
    }
  }

 private:
  struct Batch {
    std::uint64_t index = 0;  // the header of its notification
    Operation* operation = nullptr;
    std::vector<RmaAccess*> blocks{};
    bool is_put = false;
    bool notifies = false;
    bool has_notified = false;
    /// What the buffer of a get held when its notification arrived, if it was still pending.
    std::optional<Bytes> held_when_notified{};
  };

  void start(Actor& actor) {
    Random& random = run_.random();
    const std::optional<TargetRef> dest = run_.pick_target(actor);
    const std::optional<HostId> remote = dest ? dest->remote_host() : std::nullopt;
    RegionRecord* region = remote ? regions_.pick(*remote) : nullptr;
    if (!dest || region == nullptr) return;

    Batch& batch = batches_.emplace_back(Batch{.index = batches_.size()});
    batch.is_put = random.chance(0.5);
    batch.notifies = random.chance(0.6);
    Operation& operation =
        run_.requests().create(actor, batch.is_put ? "put batch" : "get batch", *dest);
    batch.operation = &operation;
    operation.deadline = run_.pick_deadline();
    operation.stopping = batch.is_put ? Stopping::midway : Stopping::at_once;
    operation.on_end = [this, &batch](const Operation&) { check_end(batch); };
    operation.buffer = Buffer(add_blocks(batch, region, *remote));
    if (batch.is_put) operation.buffer.fill(operation.number);
    if (random.chance(0.25)) regions_.race_with_owner(*random.pick(batch.blocks)->region);
    if (random.chance(0.3)) stop_at_packet(operation);
    batch.is_put ? post<const std::byte>(batch) : post<std::byte>(batch);
  }

  // Each region makes a group of its own. Returns the size of all the blocks.
  std::size_t add_blocks(Batch& batch, RegionRecord* region, HostId remote) {
    Random& random = run_.random();
    // The model would take too long over that many puts.
    const bool is_long = !batch.is_put && random.chance(0.005);
    std::size_t total_bytes = 0;
    std::size_t end = data_offset;  // of the block before
    for (auto left = is_long ? many_blocks : random.between(1, 4); left > 0; --left) {
      const std::size_t room = region->size_bytes - data_offset;
      const std::size_t length = is_long ? 1 : std::min(run_.pick_size() / 2, room);
      // A block that continues the one before, on both sides, is merged with it.
      const bool continues = !is_long && end + length <= region->size_bytes && random.chance(0.3);
      RmaAccess block{.kind = batch.is_put ? AccessKind::put : AccessKind::get,
                      .region = region,
                      .offset = continues ? end : data_offset + random.below(room - length + 1),
                      .length = length,
                      .operation = batch.operation,
                      .offset_in_batch = total_bytes,
                      .reads = !batch.is_put,
                      .posted_tick = batch.operation->posted_tick};
      end = block.offset + length;
      total_bytes += length;
      block.require(*region, batch.is_put ? Rights::write : Rights::read);
      if (!is_long && random.chance(0.01)) {
        block.offset = region->size_bytes + 1 - length;
        block.errors.push_back(Status::out_of_bounds);
      }
      batch.blocks.push_back(&regions_.model().add(std::move(block)));
      if (is_long || left == 1 || random.chance(0.5)) continue;
      if (RegionRecord* other = regions_.pick_among_several(remote)) region = other;
    }
    return total_bytes;
  }

  static MutableBytes local_bytes(const RmaAccess& block) {
    return block.operation->buffer.whole().subspan(block.offset_in_batch.value_or(0), block.length);
  }

  template <class Byte>
  void post(const Batch& batch) {
    Operation& operation = *batch.operation;
    BatchOptions options{.deadline = operation.deadline};
    if (batch.notifies) options.notification = {notification_handler, bytes_of(batch.index)};
    const auto post_from = [&](const auto&... source) {
      run_.requests().post(operation, [&](Worker& worker) {
        if constexpr (std::is_const_v<Byte>) {
          return worker.put_batch(operation.dest.target, source..., options);
        } else {
          return worker.get_batch(operation.dest.target, source..., options);
        }
      });
    };
    std::vector<RemoteKey> keys;
    keys.reserve(batch.blocks.size());
    std::vector<BatchBlock<Byte>> blocks;
    for (const RmaAccess* block : batch.blocks) {
      keys.push_back(regions_.key_for(*block, *block->region));
      blocks.push_back({local_bytes(*block), &keys.back(), block->offset});
    }
    if (!std::ranges::all_of(batch.blocks, &RmaAccess::is_valid) || run_.random().chance(0.6))
      return post_from(blocks);

    // The remote blocks are listed backwards, so that the two indices of a pair differ.
    const auto count = static_cast<std::uint32_t>(blocks.size());
    std::vector<MutableBytes> local;
    std::vector<RemoteBlock> remote(count);
    std::vector<BlockPair> pairs;
    for (std::uint32_t index = 0; index < count; ++index) {
      local.push_back(local_bytes(*batch.blocks[index]));
      remote[count - 1 - index] = {&keys[index], blocks[index].offset, local.back().size()};
      pairs.push_back({index, count - 1 - index});
    }
    const auto prepare = [&](Worker&) { return BlockList::prepare(local, remote); };
    post_from(operation.actor->call(prepare).value(), pairs);
  }

  // Random timing seldom falls between two groups, or between the last one and the notification.
  void stop_at_packet(Operation& operation) {
    using keel::sim::When;
    Random& random = run_.random();
    const auto stop = [this, &operation] {
      if (!operation.pending() || !operation.actor->can_run()) return;
      const bool cancels = run_.random().chance(0.8);
      if (cancels) run_.requests().cancel(operation);
      if (!cancels || run_.random().chance(0.15)) run_.requests().expire(operation);
    };
    operation.actor->process->add_rule(
        {.when = random.pick({When::after_send, When::after_receive, When::after_receive}),
         .packet = random.pick({"answer", "data", ""}),
         .nth = random.between(1, 2),
         .then = stop});
  }

  void check_end(const Batch& batch) {
    const Operation& operation = *batch.operation;
    const bool is_ok = operation.outcome.status == Status::ok;
    const std::size_t moved_bytes = operation.outcome.message.length;
    run_.check(
        is_ok ? moved_bytes == operation.buffer.size() : moved_bytes <= operation.buffer.size(),
        operation, "is wrong about the bytes that have moved");
    if (batch.is_put) return;
    const Bytes contents = operation.buffer.contents();
    for (RmaAccess* block : batch.blocks) append(block->seen, local_bytes(*block));
    run_.check(operation.buffer.gaps_are_blank(), operation, "wrote beside its buffer");
    run_.check(std::ranges::count(contents, poison) == 0, operation,
               "read memory that had been deregistered");
    run_.check(operation.request.pending() || operation.buffer.holds(0, 0), operation,
               "was refused by its call, and wrote to its buffer");
    run_.check(!batch.held_when_notified || *batch.held_when_notified == contents, operation,
               "wrote to its buffer after its notification had arrived");
  }

  void on_notification(Actor& actor, const ActiveMessage& got) {
    const HeapScope exempt(nullptr);
    std::uint64_t index = 0;
    if (got.header.size() != sizeof index || !Reader(got.header).read(index) ||
        index >= batches_.size() || got.message.length != 0) {
      return run_.fail(fmt::format("{} got a notification that nobody sent", actor.name()));
    }
    Batch& batch = batches_[index];
    const Operation& operation = *batch.operation;
    run_.note(actor, "notification", operation.name());
    run_.check(batch.notifies && !std::exchange(batch.has_notified, true), operation,
               "gave a notification too many");
    run_.check(operation.dest.remote_host() == actor.host(), operation, "notified another host");
    const std::uint64_t tick = run_.tick();
    for (RmaAccess* block : batch.blocks)
      regions_.model().confirm(*block, tick, "gave its notification");
    if (batch.is_put) {
      regions_.local_read(actor);  // every block must be there by now
    } else if (operation.pending()) {
      batch.held_when_notified = operation.buffer.contents();
    }
    run_.react(actor);
  }

  RegionWorkload& regions_;
  std::deque<Batch> batches_;
  std::size_t verified_ = 0;
};

}  // namespace

void add_batches(Run& run, RegionWorkload& regions) {
  run.add(std::make_unique<BatchWorkload>(run, regions));
}

}  // namespace keel::detail::sim
