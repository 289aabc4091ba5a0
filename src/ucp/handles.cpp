// Gives out and takes back the slots of the handle table. Its memory is never freed, since any
// thread may look a stale handle up at any time.
#include "ucp/handles.hpp"

#include <mutex>
#include <new>

namespace keel::ucp {
namespace {

std::mutex table_mutex;
void* first_free_slot = nullptr;
std::size_t used_slots = 0;

}  // namespace

Handle HandleTable::add(void* object, HandleKind kind) {
  const std::lock_guard lock(table_mutex);
  Slot* slot = static_cast<Slot*>(first_free_slot);
  if (slot != nullptr) {
    first_free_slot = slot->object;
  } else {
    if (used_slots >> slot_bits != 0) throw std::bad_alloc();
    std::atomic<Slot*>& chunk = chunks[used_slots / chunk_slots];
    if (chunk == nullptr) chunk = new Slot[chunk_slots]{};
    slot = &chunk[used_slots % chunk_slots];
    slot->handle = used_slots++ << datatype_class_bits;
  }
  slot->object = object;
  const std::uintptr_t number = slot->handle | static_cast<std::uintptr_t>(kind) << kind_shift;
  slot->handle.store(number, std::memory_order_release);
  return reinterpret_cast<Handle>(number);
}

void HandleTable::remove(Handle handle) noexcept {
  constexpr std::uintptr_t one_generation = std::uintptr_t{1} << (datatype_class_bits + slot_bits);
  const auto number = reinterpret_cast<std::uintptr_t>(handle);
  const std::lock_guard lock(table_mutex);
  Slot& slot = chunks[index_of(number) / chunk_slots][index_of(number) % chunk_slots];
  slot.handle = (number + one_generation) & ((std::uintptr_t{1} << kind_shift) - 1);
  slot.object = first_free_slot;
  first_free_slot = &slot;
}

}  // namespace keel::ucp
