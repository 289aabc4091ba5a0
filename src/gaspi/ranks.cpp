// Who is in the job, and who has died or left.
#include "gaspi/groups.hpp"
#include "gaspi/messages.hpp"

namespace keel::gaspi {
namespace {

void mark_gone(Job& job, gaspi_rank_t rank, Life life) {
  job.ranks[rank].life = life;
  if (job.leaving_since) return;
  for (const auto& group : job.groups) {
    if (group) on_member_gone(job, *group, rank);
  }
}

}  // namespace

void mark_dead(Job& job, gaspi_rank_t rank, std::string_view cause) {
  if (job.config.logger != 0 && !job.ranks[rank].is_being_killed) {
    report("rank " + std::to_string(job.self) + " has lost rank " + std::to_string(rank) + ": " +
           std::string(cause));
  }
  mark_gone(job, rank, Life::dead);
}

void on_disconnect(Job& job, const EndpointInfo& info) {
  for (gaspi_rank_t rank = 0; rank < job.rank_count(); ++rank) {
    if (job.ranks[rank].endpoint != info.endpoint || job.ranks[rank].life != Life::alive) continue;
    if (info.error.status == Status::closed) return mark_gone(job, rank, Life::left);
    return mark_dead(job, rank, info.error.message);
  }
}

extern "C" {

gaspi_return_t pgaspi_proc_rank(gaspi_rank_t* rank) {
  return with_job([&](Job& job) { return give(rank, job.self); });
}

gaspi_return_t pgaspi_proc_num(gaspi_rank_t* count) {
  return with_job([&](Job& job) { return give(count, job.ranks.size()); });
}

gaspi_return_t pgaspi_proc_local_rank(gaspi_rank_t* rank) {
  return with_job([&](Job& job) { return give(rank, job.local_rank); });
}

gaspi_return_t pgaspi_proc_local_num(gaspi_rank_t* count) {
  return with_job([&](Job& job) { return give(count, job.local_count); });
}

gaspi_return_t pgaspi_state_vec_get(gaspi_state_vector_t states) {
  return with_job([&](Job& job) {
    if (states == nullptr) return GASPI_ERR_NULLPTR;
    job.worker.progress();  // An operation may fail just before the disconnect handler runs.
    return job.locked([&] {
      for (const Rank& rank : job.ranks) {
        *states++ = rank.is_corrupt() ? GASPI_STATE_CORRUPT : GASPI_STATE_HEALTHY;
      }
    });
  });
}

gaspi_return_t pgaspi_proc_ping(gaspi_rank_t rank, gaspi_timeout_t timeout) {
  return with_attempts(timeout, [&](Job& job) {
    if (rank >= job.ranks.size()) return GASPI_ERR_INV_RANK;
    Rank& target = job.ranks[rank];
    if (target.life != Life::alive) return GASPI_ERROR;
    if (target.ping_ticket == 0)
      target.ping_ticket = send_request(job, rank, {.type = MessageType::ping});
    const gaspi_return_t result = check_reply(target, target.ping_ticket);
    if (result != GASPI_TIMEOUT) target.ping_ticket = 0;
    return result;
  });
}

gaspi_return_t pgaspi_proc_kill(gaspi_rank_t rank, gaspi_timeout_t timeout) {
  bool has_sent = false;
  return with_attempts(timeout, [&](Job& job) {
    if (rank >= job.ranks.size() || rank == job.self) return GASPI_ERR_INV_RANK;
    if (job.ranks[rank].life != Life::alive) return GASPI_SUCCESS;
    if (std::exchange(has_sent, true)) return GASPI_TIMEOUT;
    job.ranks[rank].is_being_killed = true;
    for (gaspi_rank_t other = 0; other < job.rank_count(); ++other) {
      send_control(job, other, {.type = MessageType::killing, .subject = rank});
    }
    send_control(job, rank, {.type = MessageType::kill});
    return GASPI_TIMEOUT;
  });
}

gaspi_return_t pgaspi_connect(gaspi_rank_t rank, gaspi_timeout_t /*timeout*/) {
  return with_lock([&](Job& job) {
    if (rank >= job.ranks.size()) return GASPI_ERR_INV_RANK;
    return job.ranks[rank].life == Life::dead ? GASPI_ERROR : GASPI_SUCCESS;
  });
}

gaspi_return_t pgaspi_disconnect(gaspi_rank_t rank, gaspi_timeout_t /*timeout*/) {
  return with_job(
      [&](Job& job) { return rank < job.ranks.size() ? GASPI_SUCCESS : GASPI_ERR_INV_RANK; });
}

}  // extern "C"
}  // namespace keel::gaspi
