// A slab of objects that are named by IDs with a generation, so that an old ID finds nothing.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <new>
#include <type_traits>
#include <utility>
#include <vector>

#include "base/assert.hpp"
#include "util/non_movable.hpp"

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
  }

  /// Whether `create` has a slot at hand, and so allocates nothing.
  [[nodiscard]] bool has_free_slot() const noexcept { return free_ != nullptr; }

  /// Null if every slot is taken.
  template <class... Arguments>
  [[nodiscard]] T* create(Arguments&&... arguments) {
    static_assert(std::is_nothrow_constructible_v<T, Id, Arguments...>);
    if (!has_free_slot() && !grow()) [[unlikely]]
      return nullptr;
    Slot& slot = *std::exchange(free_, free_->next);
    slot.id = ~slot.id;
    ++size_;
    return new (&slot.storage) T(Id{slot.id}, std::forward<Arguments>(arguments)...);
  }

  void destroy(T& object) noexcept {
    KEEL_ASSERT(find(object.id) == &object);
    Slot& slot = vacate(object);
    object.~T();
    recycle(slot);
  }
  /// The same, for an object whose destructor would have nothing to do, and is not run.
  void drop(T& object) noexcept { recycle(vacate(object)); }

  [[nodiscard]] T* find(Id id) const noexcept {
    const auto value = static_cast<std::uint64_t>(id);
    if (value % capacity >= slot_count_) [[unlikely]]
      return nullptr;
    Slot& slot = *slots_[value % capacity];
    return slot.id == value ? slot.object() : nullptr;
  }

  /// Whether `id` named an object that has since been destroyed. Not for a map that is trimmed.
  [[nodiscard]] bool is_stale(Id id) const noexcept {
    const auto value = static_cast<std::uint64_t>(id);
    const std::size_t index = value % capacity;
    return index < slot_count_ && (value >> slot_bits) >= first_generation_ &&
           value < (is_live(index) ? slots_[index]->id : ~slots_[index]->id);
  }

  [[nodiscard]] std::size_t size() const noexcept { return size_; }

  /// True only after the one removal with which a large map becomes worth trimming.
  [[nodiscard]] bool has_become_sparse() const noexcept { return size_ == sparse_size_; }

  /// If the map is large and mostly empty, frees the chunks of slots that hold no object. Returns
  /// the bytes freed. Its cost is in proportion to the objects that have gone since the last time.
  std::size_t trim() noexcept {
    if (sparse_size_ == never || size_ > sparse_size_) return 0;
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
      if (is_live(index)) visit(*slots_[index]->object());
    }
  }

 private:
  static constexpr std::size_t chunk_slots = 32;
  static constexpr std::size_t large_slots = 8192;
  static constexpr std::size_t never = SIZE_MAX;

  struct Slot {
    union {
      alignas(T) std::array<std::byte, sizeof(T)> storage;
      Slot* next;  // among the free slots
    };
    // The object's ID. A free slot holds the complement of the ID that it gives out next, which
    // names another slot and so equals no ID that leads here.
    std::uint64_t id;

    /// A free slot whose generations have run out is never used again.
    [[nodiscard]] bool is_spent() const noexcept { return ~id < capacity; }
    T* object() noexcept { return std::launder(reinterpret_cast<T*>(storage.data())); }
  };
  using Chunk = std::array<Slot, chunk_slots>;

  Slot& vacate(T& object) noexcept {
    Slot& slot = *reinterpret_cast<Slot*>(&object);
    slot.id = ~(slot.id + capacity);
    --size_;
    return slot;
  }
  void recycle(Slot& slot) noexcept {
    if (!slot.is_spent()) slot.next = std::exchange(free_, &slot);
  }

  [[nodiscard]] bool is_live(std::size_t index) const noexcept {
    return slots_[index]->id % capacity == index;
  }

  // Stands in for the slots of a freed chunk. Only the ID 0 could find it, but that names a slot of
  // the first chunk, which is never freed.
  static Slot* absent_slot() noexcept {
    static constinit Slot slot{};
    return &slot;
  }

  // Frees a chunk that holds no object, or else lists its free slots again.
  std::size_t trim_chunk(std::size_t index) noexcept {
    if (!chunks_[index]) return 0;
    Chunk& chunk = *chunks_[index];
    const auto must_stay = [&](const Slot& slot) {
      return is_live(index * chunk_slots + (&slot - chunk.data())) || slot.is_spent();
    };
    if (index == 0 || std::ranges::any_of(chunk, must_stay)) {
      for (Slot& slot : chunk) {
        if (!must_stay(slot)) slot.next = std::exchange(free_, &slot);
      }
      return 0;
    }
    for (const Slot& slot : chunk) {
      fresh_generation_ = std::max(fresh_generation_, ~slot.id >> slot_bits);
      slots_[~slot.id % capacity] = absent_slot();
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
      slot.id = ~((fresh_generation_ << slot_bits) | index);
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
  std::size_t size_ = 0;
  std::size_t sparse_size_ = never;  // at or below which `trim` is worth its time
  std::uint64_t first_generation_;
  std::uint64_t fresh_generation_;              // no freed chunk has given out this or a later one
  std::vector<std::unique_ptr<Chunk>> chunks_;  // null where one has been freed
  std::size_t first_gap_ = 0;                   // no chunk before it is null
};

}  // namespace keel::detail
