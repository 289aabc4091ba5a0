// Copies and atomic operations as restartable sequences, for x86-64.
#include "rma/store_guard.hpp"

#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>

#include "base/descriptor.hpp"
#include "rma/atomics.hpp"

#ifdef __x86_64__
#if __has_include(<sys/rseq.h>)
#include <sys/rseq.h>
#endif

namespace keel::detail {
namespace {

constexpr std::size_t vector_bytes = 16;
constexpr std::size_t line_bytes = 64;
constexpr std::size_t block_bytes = 128;
// The owner may have to wait for one step, which takes some microseconds.
constexpr std::size_t most_step_bytes = std::size_t{64} << 10;

// Null unless glibc has registered an rseq area for this thread, which it does from version 2.35.
void* find_sequence_field() noexcept {
#if __has_include(<sys/rseq.h>)
  static_assert(RSEQ_SIG == 0x53053053, "KEEL_STEP_BEGIN holds the signature");
  if (__rseq_size == 0) return nullptr;
  auto* area =
      reinterpret_cast<rseq*>(static_cast<std::byte*>(__builtin_thread_pointer()) + __rseq_offset);
  const auto cpu = static_cast<std::int32_t>(__atomic_load_n(&area->cpu_id, __ATOMIC_RELAXED));
  if (cpu >= 0) return &area->rseq_cs;
#endif
  return nullptr;
}

// Its value is the thread's ID, above the `fork_count` for which that holds.
pthread_key_t identity_key;
std::atomic<bool> has_identity_key = false;

// A thread that ends later must not call into a library that has been unloaded.
[[gnu::destructor]] void delete_identity_key() {
  if (has_identity_key.exchange(false)) pthread_key_delete(identity_key);
}

// The calling thread's ID, once its end is sure to be counted. Zero if the system refuses.
std::uint32_t enrol_thread() noexcept {
  static const bool is_made = has_identity_key =
      pthread_key_create(&identity_key, [](void* /*identity*/) { ++StoreContext::thread_exits; }) ==
      0;
  if (!is_made || !has_identity_key) return 0;
  const std::uint32_t forks = fork_count.load(std::memory_order_relaxed);
  auto identity = reinterpret_cast<std::uintptr_t>(pthread_getspecific(identity_key));
  if (identity == 0 || static_cast<std::uint32_t>(identity) != forks) {
    identity = static_cast<std::uintptr_t>(syscall(SYS_gettid)) << 32 | forks;
    if (pthread_setspecific(identity_key, reinterpret_cast<void*>(identity)) != 0) return 0;
  }
  return static_cast<std::uint32_t>(identity >> 32);
}

}  // namespace

bool StoreContext::prepare(const StoreGate& gate) noexcept {
  void* sequence = find_sequence_field();
  if (sequence == nullptr && !gate.is_same_process) return false;
  const std::uint32_t id = enrol_thread();
  if (id == 0) return false;
  thread_ = __builtin_thread_pointer();
  exits_seen_ = thread_exits.load(std::memory_order_relaxed);
  gate_ = &gate;
  step_ -= step_ % StoreGate::step_increment;
  step_ |= id | (sequence == nullptr ? StoreGate::awaited_step : 0);
  sequence_ = sequence == nullptr ? &unread_ : sequence;
  return true;
}

// From one to two words.
template <class Word>
bool StoreGuard::copy_ends(std::byte* to, ConstBytes from) const noexcept {
  const std::size_t last = from.size() - sizeof(Word);
  return (last == 0 || copy_word<Word>(to, from.data())) && copy_word<Word>(to + last, &from[last]);
}

// At least one vector. After a restart, the loop goes on where it was.
bool StoreGuard::copy_vectors(std::byte* to, ConstBytes from) const noexcept {
  std::size_t done = 0;
  Step step(*this);
  asm volatile(KEEL_STEP_BEGIN
               "jmp 6f\n"
               "5: movdqu (%[from], %[done]), %%xmm0\n"
               "movdqu %%xmm0, (%[to], %[done])\n"
               "addq $16, %[done]\n"
               "6: cmpq %[last], %[done]\n"
               "jb 5b\n"
               "movdqu (%[from], %[last]), %%xmm0\n"
               "movdqu %%xmm0, (%[to], %[last])\n" KEEL_STEP_END
               : KEEL_STEP_OUTPUTS(step), [done] "+&r"(done)
               : KEEL_STEP_INPUTS, [to] "r"(to), [from] "r"(from.data()),
                 [last] "r"(from.size() - vector_bytes)
               : "memory", "xmm0");
  return step.is_done;
}

// Whole blocks, with AVX.
bool StoreGuard::copy_blocks(std::byte* to, ConstBytes from) const noexcept {
  std::size_t done = 0;
  Step step(*this);
  asm volatile(KEEL_STEP_BEGIN
               "jmp 6f\n"
               ".p2align 5\n"
               "5: vmovdqu (%[from], %[done]), %%ymm0\n"
               "vmovdqu 32(%[from], %[done]), %%ymm1\n"
               "vmovdqu 64(%[from], %[done]), %%ymm2\n"
               "vmovdqu 96(%[from], %[done]), %%ymm3\n"
               "vmovdqu %%ymm0, (%[to], %[done])\n"
               "vmovdqu %%ymm1, 32(%[to], %[done])\n"
               "vmovdqu %%ymm2, 64(%[to], %[done])\n"
               "vmovdqu %%ymm3, 96(%[to], %[done])\n"
               "subq $-128, %[done]\n"
               "6: cmpq %[size], %[done]\n"
               "jb 5b\n" KEEL_STEP_END "vzeroupper\n"
               : KEEL_STEP_OUTPUTS(step), [done] "+&r"(done)
               : KEEL_STEP_INPUTS, [to] "r"(to), [from] "r"(from.data()), [size] "r"(from.size())
               : "memory", "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8",
                 "xmm9", "xmm10", "xmm11", "xmm12", "xmm13", "xmm14", "xmm15");
  return step.is_done;
}

[[gnu::flatten]] bool StoreGuard::copy_any(std::byte* to, ConstBytes from) const noexcept {
  if (from.size() < vector_bytes) {
    if (from.size() >= 8) return copy_ends<std::uint64_t>(to, from);
    if (from.size() >= 4) return copy_ends<std::uint32_t>(to, from);
    if (from.size() >= 2) return copy_ends<std::uint16_t>(to, from);
    return from.empty() || copy_word<std::uint8_t>(to, from.data());
  }
  // Stores that straddle lines are slow, so the blocks start on a line.
  const std::size_t head_bytes = -reinterpret_cast<std::uintptr_t>(to) % line_bytes;
  std::size_t done = 0;
  if (from.size() > 2 * block_bytes) {
    if (head_bytes > 0 && !copy_vectors(to, from.first(line_bytes))) return false;
    done = head_bytes;
    const bool has_avx = __builtin_cpu_supports("avx") != 0;
    while (from.size() - done >= block_bytes + vector_bytes) {
      const std::size_t blocks = (from.size() - done - vector_bytes) / block_bytes;
      const ConstBytes part = from.subspan(done, std::min(blocks * block_bytes, most_step_bytes));
      if (!(has_avx ? copy_blocks(to + done, part) : copy_vectors(to + done, part))) {
        return false;
      }
      done += part.size();
    }
  }
  return copy_vectors(to + done, from.subspan(done));
}

template <class Word>
std::optional<Word> StoreGuard::fetch_add(std::byte* address, Word value) const noexcept {
  Step step(*this);
  asm volatile(KEEL_STEP_BEGIN "lock xadd %[value], (%[address])\n" KEEL_STEP_END
               : KEEL_STEP_OUTPUTS(step), [value] "+&r"(value)
               : KEEL_STEP_INPUTS, [address] "r"(address)
               : "memory");
  return step.is_done ? std::optional(value) : std::nullopt;
}

template <class Word>
std::optional<Word> StoreGuard::exchange(std::byte* address, Word value) const noexcept {
  Step step(*this);
  asm volatile(KEEL_STEP_BEGIN "xchg %[value], (%[address])\n" KEEL_STEP_END
               : KEEL_STEP_OUTPUTS(step), [value] "+&r"(value)
               : KEEL_STEP_INPUTS, [address] "r"(address)
               : "memory");
  return step.is_done ? std::optional(value) : std::nullopt;
}

template <class Word>
std::optional<Word> StoreGuard::compare_swap(std::byte* address, Word expected,
                                             Word value) const noexcept {
  Step step(*this);
  asm volatile(KEEL_STEP_BEGIN "lock cmpxchg %[value], (%[address])\n" KEEL_STEP_END
               : KEEL_STEP_OUTPUTS(step), "+&a"(expected)
               : KEEL_STEP_INPUTS, [address] "r"(address), [value] "r"(value)
               : "memory");
  return step.is_done ? std::optional(expected) : std::nullopt;
}

template <class Word>
std::optional<Word> StoreGuard::update(std::byte* address, const Atomic& atomic) const noexcept {
  const auto operand = static_cast<Word>(atomic.operand);
  if (atomic.op == AtomicOp::add && atomic.type < AtomicType::float32) {
    return fetch_add(address, operand);
  }
  if (atomic.op == AtomicOp::swap) return exchange(address, operand);
  if (atomic.op == AtomicOp::compare_swap) {
    return compare_swap(address, static_cast<Word>(atomic.expected), operand);
  }
  // The others have no instruction that fetches, and are worked out on a copy of the word.
  Word seen = std::atomic_ref(*reinterpret_cast<Word*>(address)).load();
  while (true) {
    std::uint64_t next = seen;
    apply_atomic(reinterpret_cast<std::byte*>(&next), atomic);
    const std::optional<Word> found = compare_swap(address, seen, static_cast<Word>(next));
    if (!found || *found == seen) return found;
    seen = *found;
  }
}

std::optional<std::uint64_t> StoreGuard::apply(std::byte* address,
                                               const Atomic& atomic) const noexcept {
  if (width_bytes(atomic.type) == 8) return update<std::uint64_t>(address, atomic);
  return update<std::uint32_t>(address, atomic);
}

// On x86-64 a plain store releases, which pairs with the load by which the target sees the signal.
bool StoreGuard::signal(std::byte* address, const Atomic& atomic) const noexcept {
  if (atomic.op != AtomicOp::swap) return apply(address, atomic).has_value();
  return width_bytes(atomic.type) == 8 ? copy_word<std::uint64_t>(address, &atomic.operand)
                                       : copy_word<std::uint32_t>(address, &atomic.operand);
}

}  // namespace keel::detail

#else

// No thread is ever prepared, so puts and atomics go by packets.
namespace keel::detail {

bool StoreContext::prepare(const StoreGate& /*gate*/) noexcept { return false; }

bool StoreGuard::copy_any(std::byte* /*to*/, ConstBytes /*from*/) const noexcept { return false; }

std::optional<std::uint64_t> StoreGuard::apply(std::byte* /*address*/,
                                               const Atomic& /*atomic*/) const noexcept {
  return std::nullopt;
}

bool StoreGuard::signal(std::byte* /*address*/, const Atomic& /*atomic*/) const noexcept {
  return false;
}

}  // namespace keel::detail

#endif
