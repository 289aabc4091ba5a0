// The caller's handles are numbers in one table of the process, and not pointers. So one that is
// stale, of the wrong kind or made up finds nothing.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>

#include "ucp/abi.hpp"
#include "util/non_movable.hpp"

namespace keel::ucp {

enum class HandleKind : std::uint8_t {
  config = 1,
  context,
  worker,
  endpoint,
  listener,
  connection_request,
  memory,
  remote_key,
  datatype,
};

/// From its lowest bit on, a handle has the room of a `DatatypeClass`, its slot, a generation and
/// its kind.
class HandleTable {
 public:
  [[nodiscard]] static void* find(Handle handle, HandleKind kind) noexcept {
    const auto number = reinterpret_cast<std::uintptr_t>(handle);
    const std::size_t index = index_of(number);
    // Both loads pair with the stores in `add`.
    const Slot* chunk = chunks[index / chunk_slots].load(std::memory_order_acquire);
    if (chunk == nullptr || number >> kind_shift != static_cast<std::uintptr_t>(kind)) [[unlikely]]
      return nullptr;
    const Slot& slot = chunk[index % chunk_slots];
    return slot.handle.load(std::memory_order_acquire) == number ? slot.object : nullptr;
  }
  /// Throws `std::bad_alloc` if there is no memory, or if all 2^24 slots are taken.
  [[nodiscard]] static Handle add(void* object, HandleKind kind);
  static void remove(Handle handle) noexcept;

 private:
  static constexpr std::size_t chunk_slots = 1024;
  static constexpr unsigned slot_bits = 24;
  static constexpr unsigned kind_shift = 56;

  struct Slot {
    std::atomic<std::uintptr_t> handle;  // with no kind while the slot is free
    void* object;                        // or the next free slot
  };

  static std::size_t index_of(std::uintptr_t number) noexcept {
    return number >> datatype_class_bits & ((std::size_t{1} << slot_bits) - 1);
  }

  static inline std::array<std::atomic<Slot*>, (std::size_t{1} << slot_bits) / chunk_slots>
      chunks{};
};

/// The base of each class `T` that the caller holds by a handle.
template <class T, HandleKind kind>
class Handled : NonMovable {
 public:
  [[nodiscard]] static T* find(Handle handle) noexcept {
    return static_cast<T*>(static_cast<Handled*>(HandleTable::find(handle, kind)));
  }
  /// Null once it has been revoked.
  [[nodiscard]] Handle handle() const noexcept { return handle_; }
  /// From now on the handle finds nothing.
  void revoke_handle() noexcept {
    if (handle_ != nullptr) HandleTable::remove(handle_);
    handle_ = nullptr;
  }

 protected:
  Handled() : handle_(HandleTable::add(this, kind)) {}
  ~Handled() { revoke_handle(); }

 private:
  Handle handle_;
};

}  // namespace keel::ucp
