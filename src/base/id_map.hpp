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
#include "base/pinned.hpp"

namespace keel::detail {

/// An ID is a 24-bit slot below a 40-bit generation, and never zero. `T` is constructed from its
/// ID, keeps it in a member `id`, and never moves.
template <class T, class Id>
class IdMap : Pinned {
 public:
  static constexpr unsigned slot_bits = 24;
  static constexpr std::size_t capacity = std::size_t{1} << slot_bits;

  /// Generations start from `salt`, so that one map's IDs mean nothing to another.
  explicit IdMap(std::uint32_t salt) : first_generation_(std::uint64_t{salt} + 1) {}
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

  /// Whether `id` named an object that has since been destroyed.
  [[nodiscard]] bool is_stale(Id id) const noexcept {
    const auto value = static_cast<std::uint64_t>(id);
    return value % capacity < slot_count_ && value < slots_[value % capacity]->id &&
           (value >> slot_bits) >= first_generation_;
  }

  [[nodiscard]] std::size_t size() const noexcept { return size_; }

  /// `visit` may create and destroy objects.
  template <class Visit>
  void for_each(Visit visit) {
    for (std::size_t index = 0; index < slot_count_; ++index) {
      if (slots_[index]->is_live()) visit(*slots_[index]->object());
    }
  }

 private:
  static constexpr std::size_t chunk_slots = 32;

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

  [[gnu::noinline]] bool grow() {
    if (slot_count_ == capacity) return false;
    // First, so that a failed allocation leaves the map as it was.
    if (slots_.size() == slots_.capacity())
      slots_.reserve(std::max(2 * slots_.size(), chunk_slots));
    Chunk& chunk = *chunks_.emplace_back(std::make_unique_for_overwrite<Chunk>());
    for (Slot& slot : chunk) {
      slot.id = (first_generation_ << slot_bits) | slots_.size();
      slot.live_id = ~slot.id;
      slot.next = &slot == &chunk.back() ? nullptr : &slot + 1;
      slots_.push_back(&slot);
    }
    slot_count_ = slots_.size();
    free_ = chunk.data();
    return true;
  }

  std::size_t slot_count_ = 0;
  std::vector<Slot*> slots_;
  Slot* free_ = nullptr;
  Slot* parked_ = nullptr;
  std::size_t size_ = 0;
  std::uint64_t first_generation_;
  std::vector<std::unique_ptr<Chunk>> chunks_;
};

}  // namespace keel::detail
