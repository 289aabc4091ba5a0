// Aligned elements are updated with the CPU's compare-and-swap, so the updates are also atomic
// against the target's own threads and against other processes that map the memory.
#include "ofi/atomics.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <cstring>

#include "ofi/limits.hpp"

namespace keel::ofi {
namespace {

bool compares(unsigned op) { return op >= FI_CSWAP && op <= FI_MSWAP; }

template <class T>
T combine_bits(unsigned op, T value, T operand, T mask) {
  if constexpr (std::is_integral_v<T>) {
    if (op == FI_BOR) return value | operand;
    if (op == FI_BAND) return value & operand;
    if (op == FI_BXOR) return value ^ operand;
    if (op == FI_MSWAP) return static_cast<T>((operand & mask) | (value & ~mask));
  }
  return value;
}

template <class T>
T combine(unsigned op, T value, T operand, T compare) {
  // Integers wrap around.
  using Wide = std::conditional_t<std::is_integral_v<T>, std::uint64_t, T>;
  switch (op) {
    case FI_MIN:
      return std::min(value, operand);
    case FI_MAX:
      return std::max(value, operand);
    case FI_SUM:
      return static_cast<T>(static_cast<Wide>(value) + static_cast<Wide>(operand));
    case FI_PROD:
      return static_cast<T>(static_cast<Wide>(value) * static_cast<Wide>(operand));
    case FI_LOR:
      return static_cast<T>(value != 0 || operand != 0);
    case FI_LAND:
      return static_cast<T>(value != 0 && operand != 0);
    case FI_LXOR:
      return static_cast<T>((value != 0) != (operand != 0));
    case FI_ATOMIC_WRITE:
      return operand;
    case FI_CSWAP:
      return compare == value ? operand : value;
    case FI_CSWAP_NE:
      return compare != value ? operand : value;
    case FI_CSWAP_LE:
      return compare <= value ? operand : value;
    case FI_CSWAP_LT:
      return compare < value ? operand : value;
    case FI_CSWAP_GE:
      return compare >= value ? operand : value;
    case FI_CSWAP_GT:
      return compare > value ? operand : value;
    default:
      return combine_bits(op, value, operand, compare);
  }
}

template <class T>
T load(ConstBytes bytes, std::size_t offset) {
  T value{};
  if (offset < bytes.size()) std::memcpy(&value, &bytes[offset], sizeof value);
  return value;
}

// Returns the earlier value. The domain's lock is all that protects an element that is misaligned.
template <class T>
T update(unsigned op, std::byte* place, T operand, T compare) {
  if (reinterpret_cast<std::uintptr_t>(place) % sizeof(T) != 0) {
    const T value = load<T>({place, sizeof(T)}, 0);
    const T next = combine(op, value, operand, compare);
    if (op != FI_ATOMIC_READ) std::memcpy(place, &next, sizeof next);
    return value;
  }
  const std::atomic_ref element(*reinterpret_cast<T*>(place));
  T value = element.load();
  if (op == FI_ATOMIC_READ) return value;
  while (!element.compare_exchange_weak(value, combine(op, value, operand, compare))) {
  }
  return value;
}

template <class T>
void update_all(unsigned op, std::span<const MutableBytes> memory, ConstBytes operands,
                MutableBytes earlier) {
  std::size_t at = 0;
  for (const MutableBytes piece : memory) {
    for (std::size_t offset = 0; offset < piece.size(); offset += sizeof(T), at += sizeof(T)) {
      const T compare = load<T>(operands, earlier.size() + at);
      const T value = update(op, &piece[offset], load<T>(operands, at), compare);
      std::memcpy(&earlier[at], &value, sizeof value);
    }
  }
}

struct Datatype {
  std::size_t size_bytes;
  void (*update_all)(unsigned, std::span<const MutableBytes>, ConstBytes, MutableBytes);
};

template <class... T>
constexpr std::array<Datatype, sizeof...(T)> describe_types{Datatype{sizeof(T), update_all<T>}...};

// In the order of `fi_datatype`. Complex types, and those wider than 64 bits, are not supported.
constexpr auto datatypes =
    describe_types<std::int8_t, std::uint8_t, std::int16_t, std::uint16_t, std::int32_t,
                   std::uint32_t, std::int64_t, std::uint64_t, float, double>;
static_assert(datatypes.size() == FI_DOUBLE + 1);

bool is_possible(unsigned datatype, unsigned op) {
  const bool needs_bits = op == FI_BOR || op == FI_BAND || op == FI_BXOR || op == FI_MSWAP;
  return datatype <= (needs_bits ? FI_UINT64 : FI_DOUBLE) && op <= FI_MSWAP;
}

}  // namespace

int query_atomic(fid_domain* /*domain*/, fi_datatype datatype, fi_op op, fi_atomic_attr* attributes,
                 std::uint64_t flags) noexcept {
  if (flags == (FI_FETCH_ATOMIC | FI_COMPARE_ATOMIC)) return -FI_EBADFLAGS;
  if ((flags & ~(FI_FETCH_ATOMIC | FI_COMPARE_ATOMIC)) != 0 || !is_possible(datatype, op) ||
      compares(op) != (flags == FI_COMPARE_ATOMIC) || (op == FI_ATOMIC_READ && flags == 0)) {
    return -FI_EOPNOTSUPP;
  }
  const std::size_t element_bytes = datatypes[datatype].size_bytes;
  if (attributes != nullptr) *attributes = {small_bytes / element_bytes, element_bytes};
  return 0;
}

bool apply_atomic(unsigned datatype, unsigned op, std::span<const MutableBytes> memory,
                  ConstBytes operands, MutableBytes earlier) noexcept {
  if (!is_possible(datatype, op)) return false;
  std::size_t size_bytes = 0;
  for (const MutableBytes piece : memory) {
    if (piece.size() % datatypes[datatype].size_bytes != 0) return false;
    size_bytes += piece.size();
  }
  const std::size_t lists = op == FI_ATOMIC_READ ? 0 : compares(op) ? 2 : 1;
  if (size_bytes > earlier.size() || operands.size() != lists * size_bytes) return false;
  datatypes[datatype].update_all(op, memory, operands, earlier.first(size_bytes));
  return true;
}

}  // namespace keel::ofi
