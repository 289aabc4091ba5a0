// Atomic operations on a word of memory. Every path ends in these instructions of the processor,
// which is what makes them atomic with each other.
#pragma once

#include <atomic>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "keel/memory.hpp"

namespace keel::detail {

[[nodiscard]] constexpr std::size_t width_bytes(AtomicType type) noexcept {
  return type == AtomicType::uint32 || type == AtomicType::int32 || type == AtomicType::float32 ? 4
                                                                                                : 8;
}

[[nodiscard]] constexpr bool is_valid(const Atomic& atomic) noexcept {
  const bool is_bitwise = atomic.op >= AtomicOp::bit_and && atomic.op <= AtomicOp::bit_xor;
  return atomic.op <= AtomicOp::compare_swap &&
         atomic.type <= (is_bitwise ? AtomicType::int64 : AtomicType::float64);
}

/// Applies min, max or a floating-point add, which depend on the value's type, by a CAS loop.
template <class Value, class Bits>
Bits update_value(std::atomic_ref<Bits> word, AtomicOp op, Bits operand_bits) noexcept {
  const auto operand = std::bit_cast<Value>(operand_bits);
  Bits seen = word.load();
  while (true) {
    const auto value = std::bit_cast<Value>(seen);
    if (op == AtomicOp::min && !(operand < value)) return seen;
    if (op == AtomicOp::max && !(operand > value)) return seen;
    const Value next = op == AtomicOp::add ? value + operand : operand;
    if (word.compare_exchange_weak(seen, std::bit_cast<Bits>(next))) return seen;
  }
}

template <class Bits, class Signed, class Float>
Bits update_word(std::byte* address, const Atomic& atomic) noexcept {
  const std::atomic_ref<Bits> word(*reinterpret_cast<Bits*>(address));
  const auto operand = static_cast<Bits>(atomic.operand);
  auto expected = static_cast<Bits>(atomic.expected);
  const bool is_float = atomic.type >= AtomicType::float32;
  switch (atomic.op) {
    case AtomicOp::add:
      if (!is_float) return word.fetch_add(operand);
      break;
    case AtomicOp::bit_and:
      return word.fetch_and(operand);
    case AtomicOp::bit_or:
      return word.fetch_or(operand);
    case AtomicOp::bit_xor:
      return word.fetch_xor(operand);
    case AtomicOp::swap:
      return word.exchange(operand);
    case AtomicOp::compare_swap:
      word.compare_exchange_strong(expected, operand);
      return expected;
    case AtomicOp::min:
    case AtomicOp::max:
      break;
  }
  if (is_float) return update_value<Float>(word, atomic.op, operand);
  const bool is_signed = atomic.type == AtomicType::int32 || atomic.type == AtomicType::int64;
  return is_signed ? update_value<Signed>(word, atomic.op, operand)
                   : update_value<Bits>(word, atomic.op, operand);
}

/// Applies a valid operation to an aligned word, and returns the bits that were there.
inline std::uint64_t apply_atomic(std::byte* address, const Atomic& atomic) noexcept {
  if (width_bytes(atomic.type) == 8) {
    return update_word<std::uint64_t, std::int64_t, double>(address, atomic);
  }
  return update_word<std::uint32_t, std::int32_t, float>(address, atomic);
}

/// Like `apply_atomic`, but setting a word is a plain store, which does not wait for the cache
/// line. Release pairs with the acquire load by which the target sees the signal.
inline void apply_signal(std::byte* address, const Atomic& atomic) noexcept {
  if (atomic.op != AtomicOp::swap) {
    apply_atomic(address, atomic);
  } else if (width_bytes(atomic.type) == 8) {
    std::atomic_ref(*reinterpret_cast<std::uint64_t*>(address))
        .store(atomic.operand, std::memory_order_release);
  } else {
    std::atomic_ref(*reinterpret_cast<std::uint32_t*>(address))
        .store(static_cast<std::uint32_t>(atomic.operand), std::memory_order_release);
  }
}

/// Copies into a region. A word is stored once and whole, since the target may be polling it.
inline void copy_to_region(std::byte* to, ConstBytes from) noexcept {
  if (from.size() == 8) {
    std::memcpy(to, from.data(), 8);
  } else if (from.size() == 4) {
    std::memcpy(to, from.data(), 4);
  } else if (!from.empty()) {
    std::memmove(to, from.data(), from.size());
  }
}

}  // namespace keel::detail
