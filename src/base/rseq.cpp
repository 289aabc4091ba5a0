// Finds or registers a thread's rseq area, and notices the thread's end.
#include "base/rseq.hpp"

#ifdef __x86_64__

#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstddef>
#include <cstdlib>
#include <new>

#include "base/descriptor.hpp"

namespace keel::detail {

// glibc has these from 2.35. They are weak, so that a build for an older one finds them too.
[[gnu::weak]] extern const std::ptrdiff_t glibc_rseq_offset asm("__rseq_offset");
[[gnu::weak]] extern const unsigned glibc_rseq_size asm("__rseq_size");

namespace {

// The kernel's `struct rseq` in its first form, which every later kernel accepts.
struct alignas(32) RseqArea {
  std::uint32_t cpu_id_start = 0;
  std::int32_t cpu_id = -1;  // negative unless the area is registered
  std::uint64_t rseq_cs = 0;
  std::uint64_t flags_and_reserved = 0;
  std::uint64_t reserved = 0;
};

enum class RseqCommand : std::uint8_t { register_area = 0, unregister_area = 1 };

bool call_rseq(RseqArea& area, RseqCommand command) noexcept {
  return syscall(SYS_rseq, &area, sizeof area, static_cast<int>(command), rseq_signature) == 0;
}

RseqArea* find_glibcs_area() noexcept {
  if (&glibc_rseq_size == nullptr || glibc_rseq_size == 0) return nullptr;
  auto* area = reinterpret_cast<RseqArea*>(static_cast<std::byte*>(__builtin_thread_pointer()) +
                                           glibc_rseq_offset);
  return __atomic_load_n(&area->cpu_id, __ATOMIC_RELAXED) >= 0 ? area : nullptr;
}

// The kernel writes to a registered area at any time. So this is on the heap, where it stays valid
// until it has been unregistered; the thread-local storage of a loaded library may go earlier.
// A forked child inherits both the record and the registration.
struct ThreadRecord {
  RseqArea own_area;
  RseqArea* area = nullptr;
  std::uint32_t id = 0;
  std::uint32_t forks = 0;  // the `fork_count` for which `id` holds
};

void destroy_record(void* pointer) noexcept {
  auto* record = static_cast<ThreadRecord*>(pointer);
  ++enrolled_thread_exits;
  if (record->area != &record->own_area ||
      call_rseq(record->own_area, RseqCommand::unregister_area)) {
    std::free(record);
  }
}

pthread_key_t record_key;
std::atomic<bool> has_record_key = false;

bool create_record_key() noexcept {
  has_record_key = pthread_key_create(&record_key, destroy_record) == 0;
  return has_record_key;
}

// A thread that ends later must not call into a library that has been unloaded.
[[gnu::destructor]] void delete_record_key() {
  if (has_record_key.exchange(false)) pthread_key_delete(record_key);
}

// The allocation comes first, so an allocator that wants the thread's one registration, as tcmalloc
// does, has taken it by now. The kernel then refuses Keel's.
ThreadRecord* create_record() noexcept {
  void* memory = std::aligned_alloc(alignof(ThreadRecord), sizeof(ThreadRecord));
  if (memory == nullptr || pthread_setspecific(record_key, memory) != 0) {
    std::free(memory);
    return nullptr;
  }
  auto* record = new (memory) ThreadRecord;
  record->area = find_glibcs_area();
  if (record->area == nullptr && call_rseq(record->own_area, RseqCommand::register_area)) {
    record->area = &record->own_area;
  }
  return record;
}

}  // namespace

std::optional<EnrolledThread> enrol_thread() noexcept {
  static const bool was_key_created = create_record_key();
  if (!was_key_created || !has_record_key) return std::nullopt;
  auto* record = static_cast<ThreadRecord*>(pthread_getspecific(record_key));
  if (record == nullptr) record = create_record();
  if (record == nullptr) return std::nullopt;
  const std::uint32_t forks = fork_count.load(std::memory_order_relaxed);
  if (record->id == 0 || record->forks != forks) {
    record->id = static_cast<std::uint32_t>(syscall(SYS_gettid));
    record->forks = forks;
  }
  return EnrolledThread{record->id, record->area == nullptr ? nullptr : &record->area->rseq_cs};
}

std::string_view explain_missing_rseq() noexcept {
  const std::optional<EnrolledThread> thread = enrol_thread();
  if (thread && thread->rseq_cs != nullptr) return {};
  return "this thread has no restartable sequences (the rseq call is refused, as under Valgrind, "
         "or another library has taken it), so its puts and atomics to other processes go by "
         "packets and need their target to be driven";
}

}  // namespace keel::detail

#else

namespace keel::detail {

std::optional<EnrolledThread> enrol_thread() noexcept { return std::nullopt; }

std::string_view explain_missing_rseq() noexcept {
  return "Keel stores into mapped memory only on x86-64, so puts and atomics go by packets and "
         "need their target to be driven";
}

}  // namespace keel::detail

#endif
