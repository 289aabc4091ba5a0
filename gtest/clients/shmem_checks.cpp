// An OpenSHMEM program that checks what it computes. It runs on two PEs or more. Its argument,
// "shm" or "tcp", says whether the PEs can map each other's heaps.
#include <shmem.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdio>
#include <numeric>
#include <string_view>
#include <vector>

namespace {

using Values = std::vector<long>;

constexpr auto counts = std::to_array<std::size_t>({1, 500, 100'000});

// The same checks run on one of these in static data, and on one on the symmetric heap.
struct Symmetric {
  std::array<long, counts.back()> values;
  long flag;
  long tickets;
  long winner;
  long swapped;
  int sum;
  unsigned bits;
};

Symmetric static_data;
int me = 0;
int pes = 0;
int next = 0;
int previous = 0;

void check(bool holds, const char* promise) {
  if (holds) return;
  std::fprintf(stderr, "PE %d: broken: %s\n", me, promise);
  shmem_global_exit(1);
}

Values values_of(int owner, std::size_t count) {
  Values values(count);
  std::iota(values.begin(), values.end(), owner * 1'000'000L + static_cast<long>(count));
  return values;
}

bool starts_with(const Symmetric& data, const Values& values) {
  return std::equal(values.begin(), values.end(), data.values.begin());
}

void check_puts_and_gets(Symmetric& data) {
  for (const std::size_t count : counts) {
    const Values sent = values_of(me, count);
    shmem_long_put(data.values.data(), sent.data(), count, next);
    shmem_barrier_all();
    check(starts_with(data, values_of(previous, count)), "a barrier completes a put");
    Values back(count);
    shmem_long_get(back.data(), data.values.data(), count, next);
    check(back == sent, "a get returns what was put");
    back.assign(count, 0);
    shmem_long_get_nbi(back.data(), data.values.data(), count, next);
    shmem_quiet();
    check(back == sent, "quiet completes a get");
    shmem_barrier_all();
  }
}

void check_fence(Symmetric& data) {
  for (const std::size_t count : counts) {
    const Values sent = values_of(me + pes, count);
    shmem_long_put_nbi(data.values.data(), sent.data(), count, next);
    shmem_fence();
    shmem_long_p(&data.flag, static_cast<long>(count), next);
    shmem_long_wait_until(&data.flag, SHMEM_CMP_EQ, static_cast<long>(count));
    check(starts_with(data, values_of(previous + pes, count)), "a fence orders two puts");
    shmem_barrier_all();
  }
}

// All PEs work on PE 0's words, of 64 and of 32 bits.
void check_atomics(Symmetric& data) {
  constexpr long turns = 20;
  long drawn = 0;
  for (long turn = 0; turn < turns; ++turn) drawn += shmem_long_atomic_fetch_inc(&data.tickets, 0);
  shmem_int_atomic_add(&data.sum, static_cast<int>(drawn), 0);
  shmem_uint_atomic_or(&data.bits, 1U << me, 0);
  const long holder = shmem_long_atomic_compare_swap(&data.winner, 0, me + 1, 0);
  check(shmem_long_atomic_swap(&data.swapped, me + 1, next) == 0, "a swap returns the old value");
  shmem_barrier_all();
  const long total = turns * pes;
  check(shmem_int_atomic_fetch(&data.sum, 0) == total * (total - 1) / 2,
        "each ticket is drawn once");
  check(shmem_uint_atomic_fetch(&data.bits, 0) == (1U << pes) - 1, "every PE sets its bit");
  check(shmem_long_g(&data.winner, 0) == (holder == 0 ? me + 1 : holder), "one PE wins");
  check(data.swapped == previous + 1, "a swap stores the new value");
  shmem_barrier_all();
}

// A context is a worker of its own, which uses the keys of the first.
void check_context(Symmetric& data) {
  shmem_ctx_t context = nullptr;
  check(shmem_ctx_create(0, &context) == 0, "a context can be made");
  shmem_ctx_long_p(context, &data.flag, -me, next);
  shmem_ctx_quiet(context);
  shmem_barrier_all();
  check(data.flag == -previous, "a context's put arrives");
  shmem_ctx_destroy(context);
  shmem_barrier_all();
}

void check_pointer(Symmetric& heap_data, bool is_mapped) {
  auto* flag = static_cast<long*>(shmem_ptr(&heap_data.flag, next));
  check((flag != nullptr) == is_mapped, "shmem_ptr works exactly over shared memory");
  if (flag == nullptr) return;
  *flag = 100 + me;
  shmem_barrier_all();
  check(heap_data.flag == 100 + previous, "a store through shmem_ptr arrives");
}

}  // namespace

int main(int argc, char** argv) {
  shmem_init();
  me = shmem_my_pe();
  pes = shmem_n_pes();
  next = (me + 1) % pes;
  previous = (me + pes - 1) % pes;
  check(argc == 2 && pes >= 2, "there are a transport and two PEs");
  auto* heap_data = static_cast<Symmetric*>(shmem_calloc(1, sizeof(Symmetric)));
  check(heap_data != nullptr, "the heap has room");
  shmem_barrier_all();
  for (Symmetric* data : {&static_data, heap_data}) {
    for (const auto part : {check_puts_and_gets, check_fence, check_atomics, check_context}) {
      part(*data);
    }
  }
  check_pointer(*heap_data, std::string_view(argv[1]) == "shm");
  shmem_free(heap_data);
  shmem_finalize();
  if (me == 0) std::puts("every check has passed");
}
