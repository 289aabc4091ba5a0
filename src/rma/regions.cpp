// Makes and ends regions, and keeps the live table true.
#include "rma/regions.hpp"

#include "base/error.hpp"

namespace keel::detail {
namespace {

constexpr std::size_t largest_region_bytes = std::size_t{1} << 56;

}  // namespace

Regions::~Regions() {
  map_.for_each([this](LocalRegion& region) {
    region.readers.clear();
    remove(region);
  });
  for (auto& [placement, arena] : common_arenas_) let_go(std::move(arena));
}

// Without it, peers go by packets.
std::optional<LiveTable> Regions::live_table() {
  if (!live_table_) return std::nullopt;
  return LiveTable(live_table_->mapping.bytes());
}

Result<Region> Regions::add(MutableBytes memory, Rights rights, std::uint64_t nonce) {
  if ((memory.data() == nullptr && !memory.empty()) || memory.size() > largest_region_bytes ||
      (rights | Rights::all) != Rights::all) {
    return Error{Status::invalid_argument, "a region needs valid memory, and rights that exist"};
  }
  if (is_shared_ && !live_table_) {
    if (auto file = SharedFile::create(LiveTable::size_bytes, Pages::normal)) {
      live_table_ = std::move(file).value();
    }
  }
  LocalRegion* region = map_.create();
  if (region == nullptr) return Error{Status::limit_reached, "the worker has 2^24 regions already"};
  region->memory = memory;
  region->key = {.region_id = static_cast<std::uint64_t>(region->id),
                 .nonce = nonce | 1,
                 .address = reinterpret_cast<std::uintptr_t>(memory.data()),
                 .size_bytes = memory.size(),
                 .rights = rights,
                 .incarnation = incarnation_,
                 .live_table = live_table_ ? live_table_->name : FileName{},
                 .arena = {}};
  if (const auto table = live_table())
    table->region(region->key.region_id).store(region->key.nonce);
  return region->id;
}

Result<std::shared_ptr<Arena>> Regions::make_own_arena(std::size_t size_bytes,
                                                       const AllocateOptions& options) {
  if (size_bytes > largest_region_bytes) {
    return make_error(Status::limit_reached, "no process can map {} bytes", size_bytes);
  }
  if (!Arena::needs_its_own(size_bytes)) return std::shared_ptr<Arena>();
  return Arena::create_for(size_bytes, Placement::of(size_bytes, options.numa_node));
}

Result<Region> Regions::allocate(std::size_t size_bytes, const AllocateOptions& options,
                                 std::uint64_t nonce, std::shared_ptr<Arena> own_arena) {
  const Placement placement = Placement::of(size_bytes, options.numa_node);
  std::shared_ptr<Arena> arena = std::move(own_arena);
  if (!arena && common_arenas_.contains(placement)) arena = common_arenas_[placement];
  std::optional<MutableBytes> memory = arena ? arena->cut(size_bytes) : std::nullopt;
  if (!memory) {
    auto fresh = Arena::create_for(size_bytes, placement);
    if (!fresh) return fresh.error();
    arena = std::move(fresh).value();
    memory = arena->cut(size_bytes);
    let_go(std::exchange(common_arenas_[placement], arena));
  }
  KEEL_ASSERT(memory.has_value());
  Result<Region> id = add(*memory, options.rights, nonce);
  if (!id) return id;
  LocalRegion& region = *find(id.value());
  region.key.arena = arena->name();
  region.key.arena_offset = arena->offset_of(*memory);
  if (const auto table = live_table()) table->arena(arena->name()).store(arena->name().inode);
  region.arena = std::move(arena);
  return id;
}

std::shared_ptr<Arena> Regions::remove(LocalRegion& region) {
  KEEL_ASSERT(region.readers.empty());
  region.registration.reset();
  // Pairs with the load in `Window::is_live`: a peer that has read what the memory holds from now
  // on sees this too, and discards it.
  if (const auto table = live_table()) table->region(region.key.region_id).exchange(0);
  if (region.arena && !Arena::needs_its_own(region.memory.size()))
    region.arena->release(region.memory);
  std::shared_ptr<Arena> unused = let_go(std::move(region.arena));
  map_.destroy(region);
  return unused;
}

// Returns the arena if nothing else holds it.
std::shared_ptr<Arena> Regions::let_go(std::shared_ptr<Arena>&& held) {
  std::shared_ptr<Arena> arena = std::move(held);
  if (arena.use_count() != 1) return nullptr;
  if (const auto table = live_table()) {
    table->arena(arena->name()).store(0);
    table->dropped_arenas().fetch_add(1);
  }
  return arena;
}

}  // namespace keel::detail
