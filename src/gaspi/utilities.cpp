// Error strings, printing, time and placement.
#include <numa.h>
#include <sched.h>

#include <cstdarg>
#include <cstdio>
#include <cstring>

#include "gaspi/job.hpp"

namespace keel::gaspi {
namespace {

// In the order of `gaspi_return_t`, from `GASPI_ERROR` on.
constexpr auto error_texts = std::to_array<const char*>({
    "the operation failed; gaspi_state_vec_get tells whether a rank has died",
    "success",
    "not finished within the timeout; call again to go on",
    "too many files are open",
    "the launcher's environment is wrong",
    "a port is not available",
    "a value of the configuration is out of range",
    "gaspi_proc_init has not succeeded, or gaspi_proc_term has been called",
    "gaspi_proc_init has been called already",
    "a pointer is null",
    "a segment needs at least one byte",
    "the segment ID is out of range, in use, or not registered with this rank",
    "the group does not exist, lacks this rank, or is in the wrong state for this call",
    "the rank is out of range, or not allowed here",
    "the queue does not exist, or no more can be made",
    "the local offset lies outside its segment",
    "the remote offset lies outside its segment",
    "the size passes the end of a segment or buffer, or the configured limits",
    "a notification's value must not be zero",
    "the notification ID is not below notification_num",
    "the number of elements is out of range",
    "the reduction is larger than gaspi_allreduce_buf_size; raise allreduce_elem_max",
    "there are segment_max segments already",
    "there are group_max groups already",
    "the queue is full; call gaspi_wait",
    "an atomic's offset must be a multiple of 8",
    "another collective is under way on the group",
    "the network device failed",
    "the connection for set-up failed",
    "this rank or another member is out of memory",
});
static_assert(error_texts.size() == GASPI_ERR_MEMALLOC - GASPI_ERROR + 1);

// A `float` has too few digits for the time since any earlier moment.
const TimePoint load_time = Clock::now();

void print_as_rank(const char* format, std::va_list arguments) {
  if (format == nullptr) return;
  gaspi_rank_t rank = 0;
  const bool has_rank = pgaspi_proc_rank(&rank) == GASPI_SUCCESS;
  flockfile(stdout);
  if (has_rank) std::printf("[rank %u] ", unsigned{rank});
  std::vprintf(format, arguments);
  std::fflush(stdout);
  funlockfile(stdout);
}

}  // namespace

void report(std::string_view message) {
  std::fprintf(stderr, "keel-gaspi: %.*s\n", static_cast<int>(message.size()), message.data());
}

extern "C" {

gaspi_string_t pgaspi_error_str(gaspi_return_t code) {
  const unsigned index = static_cast<unsigned>(code) + 1;
  return const_cast<char*>(index < error_texts.size() ? error_texts[index]
                                                      : "not a GASPI return code");
}

gaspi_return_t pgaspi_print_error(gaspi_return_t code, gaspi_string_t* message) {
  if (message == nullptr) return GASPI_ERR_NULLPTR;
  *message = strdup(pgaspi_error_str(code));
  return *message == nullptr ? GASPI_ERR_MEMALLOC : GASPI_SUCCESS;
}

void pgaspi_printf(const char* format, ...) {
  std::va_list arguments;
  va_start(arguments, format);
  print_as_rank(format, arguments);
  va_end(arguments);
}

void pgaspi_printf_to(gaspi_rank_t /*rank*/, const char* format, ...) {
  std::va_list arguments;
  va_start(arguments, format);
  print_as_rank(format, arguments);
  va_end(arguments);
}

gaspi_return_t pgaspi_time_get(gaspi_time_t* time) {
  return give(time, std::chrono::duration<double, std::milli>(Clock::now() - load_time).count());
}

gaspi_return_t pgaspi_time_ticks(gaspi_cycles_t* ticks) {
  return give(ticks, Duration(Clock::now().time_since_epoch()).count());
}

// A tick is a nanosecond on every machine.
gaspi_return_t pgaspi_cpu_frequency(gaspi_float* megahertz) { return give(megahertz, 1000); }

gaspi_return_t pgaspi_numa_socket(gaspi_uchar* node) {
  return with_job([&](Job& job) {
    return variable("GASPI_SET_NUMA_SOCKET") == "1" ? give(node, job.local_rank) : GASPI_ERR_ENV;
  });
}

gaspi_return_t pgaspi_set_socket_affinity(gaspi_uchar node) {
  const bool is_set =
      numa_available() >= 0 && node <= numa_max_node() && numa_run_on_node(node) == 0;
  return is_set ? GASPI_SUCCESS : GASPI_ERROR;
}

void pgaspi_print_affinity_mask() {
  guarded([] {
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) return;
    std::string line = "CPUs:";
    for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
      if (CPU_ISSET(cpu, &allowed)) line.append(" ").append(std::to_string(cpu));
    }
    pgaspi_printf("%s\n", line.c_str());
  });
}

void pgaspi_delay() { sched_yield(); }

}  // extern "C"
}  // namespace keel::gaspi
