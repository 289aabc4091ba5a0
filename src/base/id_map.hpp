// A slab of objects that are named by IDs with a generation, so that an old ID finds nothing.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <new>
#include <utility>
#include <vector>

#include "base/assert.hpp"
#include "base/non_movable.hpp"

namespace keel::detail {

/// An ID is a 24-bit slot below a 40-bit generation, and never zero. `T` is constructed from its
/// ID, keeps it in a member `id`, and never moves.
template <class T, class Id>
class IdMap : NonMovable {
 public:
  static constexpr unsigned slot_bits = 24;
  static constexpr std::size_t capacity = std::size_t{1} << slot_bits;

  /// Generations start from `salt`, so that one map's IDs mean nothing to another.
  explicit IdMap(std::uint32_t salt)
      : first_generation_(std::uint64_t{salt} + 1), fresh_generation_(first_generation_) {}
  ~IdMap() {
    for_each([](T& object) { object.~T(); });
    for (Slot* slot = parked_; slot != nullptr; slot = slot->next) slot->object()->~T();
  }

  /// Null if every slot is taken.
  template <class... Arguments>
  [[nodiscard]] T* create(Arguments&&... arguments) {
    if (free_ == nullptr && !grow()) [[unlikely]]
      return nullptr;
    T* object = new (free_->storage.data()) T(Id{free_->id}, std::forward<Arguments>(arguments)...);
    occupy(free_);
    return object;
  }

  void destroy(T& object) noexcept {
    Slot& slot = vacate(object);
    object.~T();
    if (!slot.is_spent()) slot.next = std::exchange(free_, &slot);
  }

  /// Like `destroy`, but keeps the object as it is for `revive`, which is cheaper than making one.
  void park(T& object) noexcept {
    Slot& slot = vacate(object);
    if (slot.is_spent()) [[unlikely]]
      return object.~T();
    slot.next = std::exchange(parked_, &slot);
  }

  /// A parked object under a new ID; null if there is none.
  [[nodiscard]] T* revive() noexcept {
    if (parked_ == nullptr) [[unlikely]]
      return nullptr;
    T* object = parked_->object();
    object->id = Id{parked_->id};
    occupy(parked_);
    return object;
  }

  [[nodiscard]] T* find(Id id) const noexcept {
    const auto value = static_cast<std::uint64_t>(id);
    if (value % capacity >= slot_count_) [[unlikely]]
      return nullptr;
    Slot& slot = *slots_[value % capacity];
    return slot.live_id == value ? slot.object() : nullptr;
  }

  /// Whether `id` named an object that has since been destroyed. Not for a map that is trimmed.
  [[nodiscard]] bool is_stale(Id id) const noexcept {
    const auto value = static_cast<std::uint64_t>(id);
    return value % capacity < slot_count_ && value < slots_[value % capacity]->id &&
           (value >> slot_bits) >= first_generation_;
  }

  [[nodiscard]] std::size_t size() const noexcept { return size_; }

  /// True only after the one removal with which a large map becomes worth trimming.
  [[nodiscard]] bool has_become_sparse() const noexcept { return size_ == sparse_size_; }

  /// If the map is large and mostly empty, frees the chunks of slots that hold no object. Returns
  /// the bytes freed. Its cost is in proportion to the objects that have gone since the last time.
  std::size_t trim() noexcept {
    if (sparse_size_ == never || size_ > sparse_size_) return 0;
    for (; parked_ != nullptr; parked_ = parked_->next) parked_->object()->~T();
    free_ = nullptr;
    std::size_t freed_bytes = 0;
    for (std::size_t index = chunks_.size(); index-- > 0;) freed_bytes += trim_chunk(index);
    while (!chunks_.empty() && !chunks_.back()) chunks_.pop_back();
    slot_count_ = chunks_.size() * chunk_slots;
    slots_.resize(slot_count_);
    slots_.shrink_to_fit();  // it keeps its memory if it cannot get less
    first_gap_ = 0;
    sparse_size_ = slot_count_ > large_slots && size_ > 0 ? size_ / 4 : never;
    return freed_bytes;
  }

  /// `visit` may create and destroy objects.
  template <class Visit>
  void for_each(Visit visit) {
    for (std::size_t index = 0; index < slot_count_; ++index) {
      if (slots_[index]->is_live()) visit(*slots_[index]->object());
    }
  }

 private:
  static constexpr std::size_t chunk_slots = 32;
  static constexpr std::size_t large_slots = 8192;
  static constexpr std::size_t never = SIZE_MAX;

  struct Slot {
    alignas(T) std::array<std::byte, sizeof(T)> storage;
    std::uint64_t id;       // of the object that is here, or that comes next
    std::uint64_t live_id;  // `id` while there is an object, and else an ID of another slot
    Slot* next;             // among the free or the parked

    [[nodiscard]] bool is_live() const noexcept { return live_id == id; }
    /// A slot whose generations have run out is retired rather than repeated.
    [[nodiscard]] bool is_spent() const noexcept { return id < capacity; }
    T* object() noexcept { return std::launder(reinterpret_cast<T*>(storage.data())); }
  };
  using Chunk = std::array<Slot, chunk_slots>;

  void occupy(Slot*& list) noexcept {
    list->live_id = list->id;
    list = list->next;
    ++size_;
  }

  Slot& vacate(T& object) noexcept {
    Slot& slot = *reinterpret_cast<Slot*>(&object);
    KEEL_ASSERT(slot.is_live());
    slot.live_id = ~slot.id;
    slot.id += capacity;
    --size_;
    return slot;
  }

  // Stands in for the slots of a freed chunk. Only the ID 0 could find it, but that names a slot of
  // the first chunk, which is never freed.
  static Slot* absent_slot() noexcept {
    static constinit Slot slot{{}, capacity, 0, nullptr};
    return &slot;
  }

  // Frees a chunk that holds no object, or else lists its free slots again.
  std::size_t trim_chunk(std::size_t index) noexcept {
    if (!chunks_[index]) return 0;
    Chunk& chunk = *chunks_[index];
    const auto must_stay = [](const Slot& slot) { return slot.is_live() || slot.is_spent(); };
    if (index == 0 || std::ranges::any_of(chunk, must_stay)) {
      for (Slot& slot : chunk) {
        if (!must_stay(slot)) slot.next = std::exchange(free_, &slot);
      }
      return 0;
    }
    for (const Slot& slot : chunk) {
      fresh_generation_ = std::max(fresh_generation_, slot.id >> slot_bits);
      slots_[slot.id % capacity] = absent_slot();
    }
    chunks_[index].reset();
    return sizeof(Chunk);
  }

  // A failed allocation leaves the map as it was.
  [[gnu::noinline]] bool grow() {
    while (first_gap_ < chunks_.size() && chunks_[first_gap_]) ++first_gap_;
    std::size_t index = first_gap_ * chunk_slots;
    if (index == capacity) return false;
    auto chunk = std::make_unique_for_overwrite<Chunk>();
    if (index == slot_count_) {
      slots_.resize(slot_count_ + chunk_slots);
      chunks_.emplace_back();
      slot_count_ = slots_.size();
    }
    for (Slot& slot : *chunk) {
      slot.id = (fresh_generation_ << slot_bits) | index;
      slot.live_id = ~slot.id;
      slot.next = &slot == &chunk->back() ? nullptr : &slot + 1;
      slots_[index++] = &slot;
    }
    free_ = chunk->data();
    chunks_[first_gap_] = std::move(chunk);
    if (slot_count_ > large_slots) sparse_size_ = size_ / 4;
    return true;
  }

  std::size_t slot_count_ = 0;
  std::vector<Slot*> slots_;
  Slot* free_ = nullptr;
  Slot* parked_ = nullptr;
  std::size_t size_ = 0;
  std::size_t sparse_size_ = never;  // at or below which `trim` is worth its time
  std::uint64_t first_generation_;
  std::uint64_t fresh_generation_;              // no freed chunk has given out this or a later one
  std::vector<std::unique_ptr<Chunk>> chunks_;  // null where one has been freed
  std::size_t first_gap_ = 0;                   // no chunk before it is null
};

}  // namespace keel::detail
