// Sends control messages, and passes those that arrive to their handlers.
#include "gaspi/messages.hpp"

#include <cstring>

namespace keel::gaspi {

void send_control(Job& job, gaspi_rank_t rank, Header header, ConstBytes tail) {
  if (job.ranks[rank].life != Life::alive) return;
  header.sender = job.self;
  const std::array<ConstBytes, 2> pieces{std::as_bytes(std::span(&header, 1)), tail};
  job.when_done(job.worker.send_active(job.ranks[rank].endpoint, message_handler, pieces, {}),
                [](Status) {});
}

std::uint64_t send_request(Job& job, gaspi_rank_t rank, const Header& header, ConstBytes tail) {
  send_control(job, rank, header, tail);
  return ++job.ranks[rank].requests_sent;
}

gaspi_return_t check_reply(const Rank& rank, std::uint64_t ticket) {
  if (rank.replies >= ticket) return GASPI_SUCCESS;
  return rank.life == Life::alive ? GASPI_TIMEOUT : GASPI_ERROR;
}

Request send_payload(Job& job, gaspi_rank_t rank, Header header, const Bytes& payload) {
  header.sender = job.self;
  return job.worker.send_active(job.ranks[rank].endpoint, message_handler, {&header, sizeof header},
                                payload);
}

std::shared_ptr<Payload> take_payload(Job& job, const Header& header, const ActiveMessage& message,
                                      std::size_t limit_bytes) {
  auto payload = std::make_shared<Payload>(Payload{
      .sender = header.sender, .state = Payload::State::lost, .signature = header.signature});
  if (message.message.length > limit_bytes) return payload;
  if (!message.rendezvous || message.message.length == 0) {
    payload->bytes.assign(message.payload.begin(), message.payload.end());
    payload->state = Payload::State::complete;
  } else if (const Result<Claim> claim = job.worker.keep(message)) {
    payload->bytes.resize(message.message.length);
    payload->state = Payload::State::arriving;
    job.when_done(job.worker.receive(claim.value(), payload->bytes), [payload](Status status) {
      payload->state = status == Status::ok ? Payload::State::complete : Payload::State::lost;
    });
  }
  return payload;
}

void on_message(Job& job, const ActiveMessage& message) {
  Header header;
  if (message.header.size() < sizeof header) return;
  std::memcpy(&header, message.header.data(), sizeof header);
  if (header.sender >= job.ranks.size()) return;
  const ConstBytes tail = message.header.subspan(sizeof header);
  Rank& sender = job.ranks[header.sender];
  switch (header.type) {
    case MessageType::hello:
      sender.host.emplace(reinterpret_cast<const char*>(tail.data()), tail.size());
      return;
    case MessageType::ping:
      return send_control(job, header.sender, {.type = MessageType::reply});
    case MessageType::reply:
      ++sender.replies;
      return;
    case MessageType::killing:
      job.last_kill = Clock::now();
      if (header.subject < job.ranks.size()) job.ranks[header.subject].is_being_killed = true;
      return;
    case MessageType::kill:
      on_kill(job);
    case MessageType::segment:
      on_segment(job, header, tail);
      return send_control(job, header.sender, {.type = MessageType::reply});
    case MessageType::segment_gone:
      return on_segment(job, header, {});
    case MessageType::group_offer:
      return on_group_offer(job, header);
    case MessageType::group_withdraw:
      return on_group_withdraw(job, header);
    case MessageType::group_limit:
      return on_group_limit(job, header, tail);
    case MessageType::contribution:
      return on_contribution(job, header, message);
    case MessageType::passive_request:
    case MessageType::passive_grant:
    case MessageType::passive_message:
      return on_passive(job, header, message);
  }
}

}  // namespace keel::gaspi
