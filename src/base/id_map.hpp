// A slab of objects that are named by IDs with a generation, so that an old ID finds nothing.
#pragma once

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
  }

  /// Null if every slot is taken.
  template <class... Arguments>
  [[nodiscard]] T* create(Arguments&&... arguments) {
    if (free_ == nullptr && !grow()) [[unlikely]]
      return nullptr;
    Slot& slot = *free_;
    T* object = new (slot.storage.data()) T(Id{slot.id}, std::forward<Arguments>(arguments)...);
    free_ = slot.next_free;
    slot.next_free = &slot;
    ++size_;
    return object;
  }

  void destroy(T& object) noexcept {
    Slot& slot = *reinterpret_cast<Slot*>(&object);
    KEEL_ASSERT(slot.live());
    object.~T();
    --size_;
    slot.id += capacity;
    // A slot whose generations have run out is retired rather than repeated.
    const bool spent = slot.id < capacity;
    slot.next_free = spent ? nullptr : std::exchange(free_, &slot);
  }

  [[nodiscard]] T* find(Id id) const noexcept {
    Slot* slot = slot_of(id);
    if (slot == nullptr || slot->id != static_cast<std::uint64_t>(id) || !slot->live())
      return nullptr;
    return slot->object();
  }

  /// Whether `id` named an object that has since been destroyed.
  [[nodiscard]] bool is_stale(Id id) const noexcept {
    const Slot* slot = slot_of(id);
    const auto value = static_cast<std::uint64_t>(id);
    return slot != nullptr && value < slot->id && (value >> slot_bits) >= first_generation_;
  }

  [[nodiscard]] std::size_t size() const noexcept { return size_; }

  /// `visit` may create and destroy objects.
  template <class Visit>
  void for_each(Visit visit) {
    for (std::size_t index = 0; index < chunks_.size() * chunk_slots; ++index) {
      Slot& slot = (*chunks_[index / chunk_slots])[index % chunk_slots];
      if (slot.live()) visit(*slot.object());
    }
  }

 private:
  static constexpr std::size_t chunk_slots = 32;

  struct Slot {
    alignas(T) std::array<std::byte, sizeof(T)> storage;
    std::uint64_t id;  // of the object that is here, or that comes next
    Slot* next_free;   // the slot itself while it holds an object

    [[nodiscard]] bool live() const noexcept { return next_free == this; }
    T* object() noexcept { return std::launder(reinterpret_cast<T*>(storage.data())); }
  };
  using Chunk = std::array<Slot, chunk_slots>;

  [[nodiscard]] Slot* slot_of(Id id) const noexcept {
    const std::size_t index = static_cast<std::uint64_t>(id) % capacity;
    if (index / chunk_slots >= chunks_.size()) return nullptr;
    return &(*chunks_[index / chunk_slots])[index % chunk_slots];
  }

  [[gnu::noinline]] bool grow() {
    const std::size_t first = chunks_.size() * chunk_slots;
    if (first == capacity) return false;
    Chunk& chunk = *chunks_.emplace_back(std::make_unique_for_overwrite<Chunk>());
    for (std::size_t offset = chunk_slots; offset-- > 0;) {
      chunk[offset].id = (first_generation_ << slot_bits) | (first + offset);
      chunk[offset].next_free = std::exchange(free_, &chunk[offset]);
    }
    return true;
  }

  std::vector<std::unique_ptr<Chunk>> chunks_;
  Slot* free_ = nullptr;
  std::size_t size_ = 0;
  std::uint64_t first_generation_;
};

}  // namespace keel::detail
