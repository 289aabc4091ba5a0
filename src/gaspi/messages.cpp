// Sends notices, and hands those that arrive to their handlers.
#include "gaspi/messages.hpp"

#include <cstring>
#include <utility>

namespace keel::gaspi {

void tell(Job& job, gaspi_rank_t rank, Notice notice, ConstBytes tail) {
  if (job.ranks[rank].life != Life::alive) return;
  notice.sender = job.self;
  const std::array<ConstBytes, 2> header{std::as_bytes(std::span(&notice, 1)), tail};
  job.when_done(job.worker.send_active(job.ranks[rank].endpoint, notice_handler, header, {}),
                [](Status) {});
}

std::uint64_t ask(Job& job, gaspi_rank_t rank, const Notice& notice, ConstBytes tail) {
  tell(job, rank, notice, tail);
  return ++job.ranks[rank].asked;
}

gaspi_return_t check_answer(const Rank& rank, std::uint64_t ticket) {
  if (rank.answered >= ticket) return GASPI_SUCCESS;
  return rank.life == Life::alive ? GASPI_TIMEOUT : GASPI_ERROR;
}

Request send_parcel(Job& job, gaspi_rank_t rank, Notice notice, const Bytes& payload) {
  notice.sender = job.self;
  return job.worker.send_active(job.ranks[rank].endpoint, notice_handler, {&notice, sizeof notice},
                                payload);
}

std::shared_ptr<Parcel> take_parcel(Job& job, const Notice& notice, const ActiveMessage& message,
                                    std::size_t limit_bytes) {
  auto parcel = std::make_shared<Parcel>(
      Parcel{.sender = notice.sender, .state = Parcel::State::lost, .signature = notice.signature});
  if (message.message.length > limit_bytes) return parcel;
  if (!message.rendezvous || message.message.length == 0) {
    parcel->bytes.assign(message.payload.begin(), message.payload.end());
    parcel->state = Parcel::State::whole;
  } else if (const Result<Claim> claim = job.worker.keep(message)) {
    parcel->bytes.resize(message.message.length);
    parcel->state = Parcel::State::moving;
    job.when_done(job.worker.receive(claim.value(), parcel->bytes), [parcel](Status status) {
      parcel->state = status == Status::ok ? Parcel::State::whole : Parcel::State::lost;
    });
  }
  return parcel;
}

void on_message(Job& job, const ActiveMessage& message) {
  Notice notice;
  if (message.header.size() < sizeof notice) return;
  std::memcpy(&notice, message.header.data(), sizeof notice);
  if (notice.sender >= job.ranks.size()) return;
  const ConstBytes tail = message.header.subspan(sizeof notice);
  Rank& sender = job.ranks[notice.sender];
  switch (notice.topic) {
    case Topic::hello:
      sender.host.emplace(reinterpret_cast<const char*>(tail.data()), tail.size());
      return;
    case Topic::ping:
      return tell(job, notice.sender, {.topic = Topic::answer});
    case Topic::answer:
      ++sender.answered;
      return;
    case Topic::killing:
      job.last_kill = Clock::now();
      if (notice.subject < job.ranks.size()) job.ranks[notice.subject].is_being_killed = true;
      return;
    case Topic::kill:
      on_kill(job);
    case Topic::segment:
      on_segment(job, notice, tail);
      return tell(job, notice.sender, {.topic = Topic::answer});
    case Topic::segment_gone:
      return on_segment(job, notice, {});
    case Topic::group_offer:
      return on_group_offer(job, notice);
    case Topic::group_withdraw:
      return on_group_withdraw(job, notice);
    case Topic::group_limit:
      return on_group_limit(job, notice, tail);
    case Topic::contribution:
      return on_contribution(job, notice, message);
    case Topic::passive_request:
    case Topic::passive_grant:
    case Topic::passive_message:
      return on_passive(job, notice, message);
  }
}

}  // namespace keel::gaspi
