// Stores into a peer's mapped memory that the peer can revoke at any moment.
//
// Each step is a restartable sequence (rseq) that checks the lane and the regions, and then stores.
// If the thread is preempted, stopped or given a signal in between, the kernel sends it back to the
// checks. So the owner has to wait only for a step that is running on a core right now.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <optional>

#include "base/fence.hpp"
#include "base/rseq.hpp"
#include "keel/buffers.hpp"
#include "keel/memory.hpp"
#include "mem/live_table.hpp"
#include "mem/store_gate.hpp"
#include "util/non_movable.hpp"

#ifdef __x86_64__
// The start of an asm statement that is one step. The last instruction before `KEEL_STEP_END` is
// the commit, which runs exactly once if at all. What comes before it may run again from the start.
//
// Label 3 is the kernel's `struct rseq_cs`. The sequence runs from 1 to 2, and restarts at 0. The
// kernel demands `rseq_signature` (RSEQ_SIG) just before label 0, so it is the `nopl`'s operand.
#define KEEL_STEP_BEGIN                 \
  ".pushsection __rseq_cs, \"aw?\"\n"   \
  ".balign 32\n"                        \
  "3: .long 0, 0\n"                     \
  ".quad 1f, 2f - 1f, 0f\n"             \
  ".popsection\n"                       \
  "nopl 0x53053053(%%rax)\n"            \
  "0: leaq 3b(%%rip), %[scratch]\n"     \
  "movq %[scratch], (%[sequence])\n"    \
  "1: cmpq $0, (%[closed])\n"           \
  "jne 4f\n"                            \
  "cmpq %[data_nonce], (%[data])\n"     \
  "jne 4f\n"                            \
  "cmpq %[signal_nonce], (%[signal])\n" \
  "jne 4f\n"
// It leaves the zero flag set if the step was carried out. The kernel's pointer is cleared, since
// this library may be unloaded.
#define KEEL_STEP_END                \
  "2: cmpq %[scratch], %[scratch]\n" \
  "4: movq $0, (%[sequence])\n"
#define KEEL_STEP_OUTPUTS(step) "=@ccz"((step).is_done), [scratch] "=&r"((step).scratch)
#define KEEL_STEP_INPUTS                                                                 \
  [sequence] "r"(context_.rseq_cs_), [closed] "r"(gate_.closed), [data] "r"(data_.word), \
      [data_nonce] "r"(data_.nonce), [signal] "r"(signal_.word), [signal_nonce] "r"(signal_.nonce)
#endif

namespace keel::detail {

/// What the stores through one lane need to know about the thread that makes them. It is not
/// thread-local: that is slow in a shared library, or else can make `dlopen` fail.
class StoreContext : NonMovable {
 public:
  /// Whether the calling thread may use a `StoreGuard`.
  [[nodiscard]] bool is_ready() const noexcept {
#ifdef __x86_64__
    return thread_ == __builtin_thread_pointer() &&
           exits_seen_ == enrolled_thread_exits.load(std::memory_order_relaxed);
#else
    return false;
#endif
  }
  /// Makes it ready for the calling thread. False if that thread cannot store through `gate`.
  [[nodiscard]] bool prepare(const StoreGate& gate) noexcept;
  /// Call it before the gate is destroyed.
  void reset() noexcept { thread_ = nullptr; }

 private:
  friend class StoreGuard;

  const void* thread_ = nullptr;
  std::uint64_t exits_seen_ = 0;
  const StoreGate* gate_ = nullptr;
  std::uint64_t step_ = 0;            // the last value of `StoreGate::step`
  std::uint64_t* rseq_cs_ = nullptr;  // in the thread's rseq area, or else the dummy
  std::uint64_t dummy_rseq_cs_ = 0;
};

/// Each call returns false or nothing if the owner has revoked the access. A copy may then have
/// stored a first part, and the other calls have stored nothing.
class StoreGuard {
 public:
  /// `context` must be ready. For an access to one region, `signal` is the same as `data`.
  StoreGuard(StoreContext& context, LiveWord data, LiveWord signal) noexcept
      : context_(context), gate_(*context.gate_), data_(data), signal_(signal) {}

  /// Whether the lane was open a moment ago.
  [[nodiscard]] bool is_open() const noexcept {
    return gate_.closed->load(std::memory_order_relaxed) == 0;
  }

  /// A word is stored once and whole, since the target may be polling it.
  [[nodiscard]] bool copy(std::byte* to, ConstBytes from) const noexcept {
    if (from.size() == 8) return copy_word<std::uint64_t>(to, from.data());
    return copy_any(to, from);
  }
  /// Like `apply_atomic`.
  [[nodiscard]] std::optional<std::uint64_t> apply(std::byte* address,
                                                   const Atomic& atomic) const noexcept {
    std::uint64_t before = 0;
    return try_apply(address, atomic, before) ? std::optional(before) : std::nullopt;
  }
  /// Like `apply_signal`.
  [[nodiscard]] bool signal(std::byte* address, const Atomic& atomic) const noexcept;

 private:
  /// Announces a step to the owner for as long as it lives.
  struct Step {
    explicit Step(const StoreGuard& guard) noexcept : word(*guard.gate_.step) {
      // Pairs with `StoreQuiescer`'s barrier: the owner sees this, or the step sees the revocation.
      word.store(guard.context_.step_ += StoreGate::step_increment, std::memory_order_relaxed);
      if (guard.gate_.needs_fence) [[unlikely]]
        full_fence();
    }
    Step(const Step&) = delete;
    Step& operator=(const Step&) = delete;
    // Pairs with the loads in `StoreQuiescer`.
    ~Step() { word.store(0, std::memory_order_release); }

    std::atomic<std::uint64_t>& word;
    bool is_done = false;
    std::uint64_t scratch = 0;
  };

  bool copy_any(std::byte* to, ConstBytes from) const noexcept;
  // An optional that a call returns is stored in parts and loaded whole, which stalls.
  bool try_apply(std::byte* address, const Atomic& atomic, std::uint64_t& before) const noexcept;

  template <class Word>
  bool copy_word([[maybe_unused]] std::byte* to, const void* from) const noexcept {
    Word value = 0;
    std::memcpy(&value, from, sizeof value);
    Step step(*this);
#ifdef __x86_64__
    asm volatile(KEEL_STEP_BEGIN "mov %[value], (%[to])\n" KEEL_STEP_END
                 : KEEL_STEP_OUTPUTS(step)
                 : KEEL_STEP_INPUTS, [to] "r"(to), [value] "r"(value)
                 : "memory");
#endif
    return step.is_done;
  }
  template <class Word>
  bool copy_ends(std::byte* to, ConstBytes from) const noexcept;
  bool copy_vectors(std::byte* to, ConstBytes from) const noexcept;
  bool copy_blocks(std::byte* to, ConstBytes from) const noexcept;
  // Each of these leaves in `value`, or in `expected`, what the word has held.
  template <class Word>
  bool fetch_add(std::byte* address, Word& value) const noexcept;
  template <class Word>
  bool exchange(std::byte* address, Word& value) const noexcept;
  template <class Word>
  bool compare_swap(std::byte* address, Word& expected, Word value) const noexcept;
  template <class Word>
  bool update(std::byte* address, const Atomic& atomic, std::uint64_t& before) const noexcept;

  StoreContext& context_;
  const StoreGate& gate_;
  LiveWord data_;
  LiveWord signal_;
};

}  // namespace keel::detail
