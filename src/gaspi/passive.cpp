// Passive messages. A sender requests a turn, a receive grants it, and only then is the data sent.
//
// Cancelling a message would need the receiver's reply, which a timeout cannot wait for. So each
// side decides alone: a send that times out has sent nothing, and a message that comes after its
// receive has timed out waits for the next. A receiver holds at most one message of each sender.
#include "gaspi/messages.hpp"

namespace keel::gaspi {
namespace {

gaspi_return_t check_passive(const Job& job, gaspi_segment_id_t id, gaspi_offset_t offset,
                             gaspi_size_t size) {
  const Segment* segment = job.segments[id].get();
  if (segment == nullptr) return GASPI_ERR_INV_SEG;
  if (offset > segment->data.size()) return GASPI_ERR_INV_LOC_OFF;
  const bool fits =
      size >= 1 && size <= job.config.passive_transfer_size_max && segment->holds(offset, size);
  return fits ? GASPI_SUCCESS : GASPI_ERR_INV_COMMSIZE;
}

gaspi_return_t try_passive_send(Job& job, gaspi_rank_t rank, ConstBytes data) {
  Rank& target = job.ranks[rank];
  if (target.life != Life::alive) return GASPI_ERROR;
  if (target.turn == Rank::Turn::none) {
    target.turn = Rank::Turn::requested;
    send_control(job, rank, {.type = MessageType::passive_request});
  }
  if (target.turn != Rank::Turn::granted) return GASPI_TIMEOUT;
  const auto copy = std::make_shared<Bytes>(data.begin(), data.end());
  target.turn = Rank::Turn::none;
  const Request request = send_payload(job, rank, {.type = MessageType::passive_message}, *copy);
  job.when_done(request, [copy](Status) {});
  job.wake_other_callers();  // Another sender must ask for the next turn.
  return request.pending() || request.status() == Status::ok ? GASPI_SUCCESS : GASPI_ERROR;
}

void grant_turns(Job& job) {
  std::erase_if(job.ranks_wanting_turn, [&](gaspi_rank_t rank) {
    const auto is_its = [&](const auto& payload) { return payload->sender == rank; };
    if (std::ranges::any_of(job.passive_inbox, is_its)) return false;
    send_control(job, rank, {.type = MessageType::passive_grant});
    return true;
  });
}

gaspi_return_t try_passive_receive(Job& job, MutableBytes buffer, gaspi_rank_t* sender) {
  job.passive_inbox.remove_if(
      [](const auto& payload) { return payload->state == Payload::State::lost; });
  const auto found = std::ranges::find_if(job.passive_inbox, [](const auto& payload) {
    return payload->state == Payload::State::complete;
  });
  if (found == job.passive_inbox.end()) {
    grant_turns(job);
    return GASPI_TIMEOUT;
  }
  const Payload& payload = **found;
  if (payload.bytes.size() > buffer.size()) return GASPI_ERR_INV_COMMSIZE;
  std::ranges::copy(payload.bytes, buffer.begin());
  *sender = payload.sender;
  job.passive_inbox.erase(found);
  return GASPI_SUCCESS;
}

}  // namespace

void on_passive(Job& job, const Header& header, const ActiveMessage& message) {
  if (header.type == MessageType::passive_request) {
    job.ranks_wanting_turn.insert(header.sender);
  } else if (header.type == MessageType::passive_grant) {
    job.ranks[header.sender].turn = Rank::Turn::granted;
  } else {
    const std::size_t limit_bytes = job.config.passive_transfer_size_max;
    if (message.message.length > limit_bytes) {
      report("a passive message of rank " + std::to_string(header.sender) +
             " is dropped: give all ranks the same passive_transfer_size_max");
    }
    job.passive_inbox.push_back(take_payload(job, header, message, limit_bytes));
  }
}

extern "C" {

gaspi_return_t pgaspi_passive_send(gaspi_segment_id_t segment, gaspi_offset_t offset,
                                   gaspi_rank_t rank, gaspi_size_t size, gaspi_timeout_t timeout) {
  return with_attempts(timeout, [&](Job& job) {
    if (rank >= job.ranks.size()) return GASPI_ERR_INV_RANK;
    const gaspi_return_t checked = check_passive(job, segment, offset, size);
    if (checked != GASPI_SUCCESS) return checked;
    return try_passive_send(job, rank, job.segments[segment]->data.subspan(offset, size));
  });
}

gaspi_return_t pgaspi_passive_receive(gaspi_segment_id_t segment, gaspi_offset_t offset,
                                      gaspi_rank_t* sender, gaspi_size_t size,
                                      gaspi_timeout_t timeout) {
  return with_attempts(timeout, [&](Job& job) {
    if (sender == nullptr) return GASPI_ERR_NULLPTR;
    const gaspi_return_t checked = check_passive(job, segment, offset, size);
    if (checked != GASPI_SUCCESS) return checked;
    return try_passive_receive(job, job.segments[segment]->data.subspan(offset, size), sender);
  });
}

gaspi_return_t pgaspi_passive_queue_purge(gaspi_timeout_t /*timeout*/) {
  return with_lock([](Job& job) {
    job.passive_inbox.clear();
    job.wake_other_callers();
  });
}

}  // extern "C"
}  // namespace keel::gaspi
