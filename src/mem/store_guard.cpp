// Copies and atomic operations as restartable sequences, for x86-64.
#include "mem/store_guard.hpp"

#include <algorithm>

#include "mem/atomics.hpp"

#ifdef __x86_64__

namespace keel::detail {
namespace {

constexpr std::size_t vector_bytes = 16;
constexpr std::size_t line_bytes = 64;
constexpr std::size_t block_bytes = 128;
// The owner may have to wait for one step, which takes some microseconds.
constexpr std::size_t most_step_bytes = std::size_t{64} << 10;

static_assert(rseq_signature == 0x53053053, "KEEL_STEP_BEGIN holds the signature");

}  // namespace

bool StoreContext::prepare(const StoreGate& gate) noexcept {
  const std::optional<EnrolledThread> thread = enrol_thread();
  if (!thread || (thread->rseq_cs == nullptr && !gate.is_same_process)) return false;
  thread_ = __builtin_thread_pointer();
  exits_seen_ = enrolled_thread_exits.load(std::memory_order_relaxed);
  gate_ = &gate;
  step_ -= step_ % StoreGate::step_increment;
  step_ |= thread->id | (thread->rseq_cs == nullptr ? StoreGate::awaited_step : 0);
  rseq_cs_ = thread->rseq_cs == nullptr ? &dummy_rseq_cs_ : thread->rseq_cs;
  return true;
}

// Copies from one to two words, as two words that may overlap.
template <class Word>
bool StoreGuard::copy_ends(std::byte* to, ConstBytes from) const noexcept {
  const std::size_t last = from.size() - sizeof(Word);
  return (last == 0 || copy_word<Word>(to, from.data())) && copy_word<Word>(to + last, &from[last]);
}

// Copies at least one vector. After an rseq restart, the loop resumes where it was.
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

// Copies whole blocks, with AVX.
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
bool StoreGuard::fetch_add(std::byte* address, Word& value) const noexcept {
  Step step(*this);
  asm volatile(KEEL_STEP_BEGIN "lock xadd %[value], (%[address])\n" KEEL_STEP_END
               : KEEL_STEP_OUTPUTS(step), [value] "+&r"(value)
               : KEEL_STEP_INPUTS, [address] "r"(address)
               : "memory");
  return step.is_done;
}

template <class Word>
bool StoreGuard::exchange(std::byte* address, Word& value) const noexcept {
  Step step(*this);
  asm volatile(KEEL_STEP_BEGIN "xchg %[value], (%[address])\n" KEEL_STEP_END
               : KEEL_STEP_OUTPUTS(step), [value] "+&r"(value)
               : KEEL_STEP_INPUTS, [address] "r"(address)
               : "memory");
  return step.is_done;
}

template <class Word>
bool StoreGuard::compare_swap(std::byte* address, Word& expected, Word value) const noexcept {
  Step step(*this);
  asm volatile(KEEL_STEP_BEGIN "lock cmpxchg %[value], (%[address])\n" KEEL_STEP_END
               : KEEL_STEP_OUTPUTS(step), "+&a"(expected)
               : KEEL_STEP_INPUTS, [address] "r"(address), [value] "r"(value)
               : "memory");
  return step.is_done;
}

template <class Word>
bool StoreGuard::update(std::byte* address, const Atomic& atomic,
                        std::uint64_t& before) const noexcept {
  const auto operand = static_cast<Word>(atomic.operand);
  Word seen = operand;
  bool is_done = false;
  if (atomic.op == AtomicOp::add && atomic.type < AtomicType::float32) {
    is_done = fetch_add(address, seen);
  } else if (atomic.op == AtomicOp::swap) {
    is_done = exchange(address, seen);
  } else if (atomic.op == AtomicOp::compare_swap) {
    seen = static_cast<Word>(atomic.expected);
    is_done = compare_swap(address, seen, operand);
  } else {
    // The others have no instruction that fetches, and are worked out on a copy of the word.
    seen = std::atomic_ref(*reinterpret_cast<Word*>(address)).load();
    do {
      std::uint64_t next = before = seen;
      apply_atomic(reinterpret_cast<std::byte*>(&next), atomic);
      is_done = compare_swap(address, seen, static_cast<Word>(next));
    } while (is_done && seen != before);
  }
  before = seen;
  return is_done;
}

bool StoreGuard::try_apply(std::byte* address, const Atomic& atomic,
                           std::uint64_t& before) const noexcept {
  if (width_bytes(atomic.type) == 8) return update<std::uint64_t>(address, atomic, before);
  return update<std::uint32_t>(address, atomic, before);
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

bool StoreGuard::try_apply(std::byte* /*address*/, const Atomic& /*atomic*/,
                           std::uint64_t& /*before*/) const noexcept {
  return false;
}

bool StoreGuard::signal(std::byte* /*address*/, const Atomic& /*atomic*/) const noexcept {
  return false;
}

}  // namespace keel::detail

#endif
