// The tables behind the handles of contexts, workers, mappings, block lists and worlds. Their
// memory is never freed, so a look-up needs no lock, and any number at all is safe to look up.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>

#include "capi/errors.hpp"
#include "keel/keel.hpp"

namespace keel::capi {

/// Shared by the tables, so that no two handles of a process are ever equal.
inline std::atomic<std::uint64_t> handles_issued = 0;
/// Changes only in a child of `fork`, while that has one thread.
inline std::uint32_t forks = 0;

template <class T>
class HandleTable {
 public:
  static constexpr std::size_t capacity = std::size_t{1} << 16;

  /// Only what is `destroyable` can be given to `begin_removal`.
  [[nodiscard]] std::uint64_t add(T* object, bool destroyable = true) {
    for (std::size_t index = 0; index < capacity; ++index) {
      Slot& slot = slots_[index];
      if (slot.taken.load(std::memory_order_relaxed) || slot.taken.exchange(true)) continue;
      slot.object = object;
      slot.forks = forks;
      slot.destroyable = destroyable;
      const std::uint64_t id = ++handles_issued * capacity + index;
      slot.id.store(id, std::memory_order_release);  // pairs with the load in `find`
      return id;
    }
    refuse("this process has 65,536 of these already; destroy some", Status::limit_reached);
  }

  /// Makes an object on the heap, and adds it. `destroy` deletes it.
  [[nodiscard]] std::uint64_t emplace(auto&&... arguments) {
    auto owned = std::make_unique<T>(std::forward<decltype(arguments)>(arguments)...);
    const std::uint64_t id = add(owned.get());
    (void)owned.release();
    return id;
  }

  [[nodiscard]] T* find(std::uint64_t id) const noexcept {
    const Slot& slot = slots_[id % capacity];
    return slot.id.load(std::memory_order_acquire) == id && id != 0 ? slot.object : nullptr;
  }

  /// For an `id` that `find` knows.
  [[nodiscard]] bool predates_fork(std::uint64_t id) const noexcept {
    return slots_[id % capacity].forks != forks;
  }

  /// Succeeds for one caller only. The handle stays valid until `remove`, for the last handlers.
  [[nodiscard]] bool begin_removal(std::uint64_t id) noexcept {
    return find(id) != nullptr && slots_[id % capacity].destroyable.exchange(false);
  }
  void remove(std::uint64_t id) noexcept {
    Slot& slot = slots_[id % capacity];
    slot.id = 0;
    slot.taken = false;
  }
  /// Removes and deletes `object`, which `find` has given for `id`. Only one caller can, and any
  /// other is refused with `if_under_way`.
  void destroy(std::uint64_t id, T& object, const char* if_under_way) {
    if (!begin_removal(id)) refuse(if_under_way);
    remove(id);
    delete &object;
  }

 private:
  struct Slot {
    std::atomic<std::uint64_t> id = 0;
    T* object = nullptr;
    std::uint32_t forks = 0;
    std::atomic<bool> taken = false;
    std::atomic<bool> destroyable = false;
  };

  std::array<Slot, capacity> slots_{};
};

inline HandleTable<const Context> contexts;
inline HandleTable<Worker> workers;

[[nodiscard]] inline const Context& from_c(keel_context_t handle) {
  return need(contexts.find(handle.id), "the context is null, or has been destroyed");
}
[[nodiscard]] inline Worker& from_c(keel_worker_t handle) {
  return need(workers.find(handle.id), "the worker is null, or has been destroyed");
}

[[gnu::cold, gnu::noinline]] inline void require_usable(Worker& worker) {
  (void)worker.counter("requests").value();  // throws the worker's own refusal
}

// Refuses a worker inherited through `fork`, for calls whose C++ form gives no error message.
[[gnu::always_inline]] inline Worker& uninherited(keel_worker_t handle) {
  Worker& worker = from_c(handle);
  if (workers.predates_fork(handle.id)) [[unlikely]]
    require_usable(worker);
  return worker;
}

}  // namespace keel::capi
