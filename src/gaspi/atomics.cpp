// Atomics. One that has timed out cannot be cancelled, so repeating the call resumes it.
#include "gaspi/job.hpp"

namespace keel::gaspi {
namespace {

gaspi_return_t start_fetch(Job& job, const Fetch::Arguments& arguments,
                           std::shared_ptr<Fetch>& fetch) {
  const auto [rank, segment, offset, op, operand, expected] = arguments;
  if (rank >= job.ranks.size()) return GASPI_ERR_INV_RANK;
  if (auto earlier = job.fetches.extract({std::this_thread::get_id(), arguments})) {
    fetch = std::move(earlier.mapped());
    return GASPI_SUCCESS;
  }
  const RemoteSegment* remote = job.find_remote(rank, segment);
  if (remote == nullptr) return GASPI_ERR_INV_SEG;
  if (offset % sizeof operand != 0) return GASPI_ERR_UNALIGN_OFF;
  if (offset / sizeof operand >= remote->data.size_bytes() / sizeof operand)
    return GASPI_ERR_INV_REM_OFF;
  fetch = std::make_shared<Fetch>();
  // Programs release a lock by an atomic, and over verbs that could overtake their writes.
  (void)job.worker.fence(job.ranks[rank].endpoint);
  job.ranks[rank].order.end_run();
  job.when_done(job.worker.atomic(job.ranks[rank].endpoint, remote->data, offset,
                                  Atomic::of(op, operand, expected), &fetch->old_value),
                [fetch](Status status) { fetch->status = status; });
  return GASPI_SUCCESS;
}

gaspi_return_t run_fetch(const Fetch::Arguments& arguments, gaspi_atomic_value_t* old_value,
                         gaspi_timeout_t timeout) {
  return with_job([&](Job& job) {
    if (old_value == nullptr) return GASPI_ERR_NULLPTR;
    std::shared_ptr<Fetch> fetch;
    const gaspi_return_t result = job.await(Deadline(timeout).left(), [&] {
      const gaspi_return_t started = fetch ? GASPI_SUCCESS : start_fetch(job, arguments, fetch);
      if (started != GASPI_SUCCESS) return started;
      if (fetch->status == Status::pending) return GASPI_TIMEOUT;
      return fetch->status == Status::ok ? give(old_value, fetch->old_value) : GASPI_ERROR;
    });
    if (result != GASPI_TIMEOUT) return result;
    return job.locked([&] {
      job.fetches[{std::this_thread::get_id(), arguments}] = fetch;
      return result;
    });
  });
}

}  // namespace

extern "C" {

gaspi_return_t pgaspi_atomic_fetch_add(gaspi_segment_id_t segment, gaspi_offset_t offset,
                                       gaspi_rank_t rank, gaspi_atomic_value_t addend,
                                       gaspi_atomic_value_t* old_value, gaspi_timeout_t timeout) {
  return run_fetch({rank, segment, offset, AtomicOp::add, addend, 0}, old_value, timeout);
}

gaspi_return_t pgaspi_atomic_compare_swap(gaspi_segment_id_t segment, gaspi_offset_t offset,
                                          gaspi_rank_t rank, gaspi_atomic_value_t expected,
                                          gaspi_atomic_value_t new_value,
                                          gaspi_atomic_value_t* old_value,
                                          gaspi_timeout_t timeout) {
  return run_fetch({rank, segment, offset, AtomicOp::compare_swap, new_value, expected}, old_value,
                   timeout);
}

}  // extern "C"
}  // namespace keel::gaspi
