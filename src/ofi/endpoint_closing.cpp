// Closes an endpoint, so that peers get what it has sent and learn the truth about what they have.
#include <algorithm>

#include "ofi/endpoint.hpp"

namespace keel::ofi {
namespace {

// How long closing waits for injects to leave, and then for peers to confirm that they have all.
constexpr Timeout inject_linger{10'000};
constexpr Timeout close_linger{1'000};
constexpr Timeout acknowledgement_poll{2};

}  // namespace

// What has arrived is set aside, so that any message that a probe finds from now on came too late.
void Endpoint::stop_receiving() {
  is_closing_ = true;
  for (ReceiveQueue* queue : receive_queues()) queue->stop();
  receptions.for_each([this](const Operation& operation) { worker.cancel(operation.request); });
  while (worker.claim({.mask = 0}).value()) {
  }
}

bool Endpoint::has_missed_message(Connection source) {
  if (!is_closing_) return false;
  const Result<std::optional<Envelope>> found = worker.probe({.mask = 0, .source = source});
  return !found || found.value();
}

// The client cannot know whether an inject has left. Nor is a message safe in a socket: once that
// is closed, anything that the peer sends resets it, and what the peer's kernel has not taken is
// lost.
void Endpoint::flush_injects() {
  transmitter.cancel_all_but_injects();
  const std::function<bool()> has_sent_all = [this] {
    if (transmitter.has_unsent_injects()) return false;
    const Result<std::uint64_t> bytes = worker.counter("unacknowledged_bytes");
    return !bytes || *bytes == 0;
  };
  const auto deadline = std::chrono::steady_clock::now() + inject_linger;
  // An acknowledgement wakes nobody.
  while (!domain->wait_until(has_sent_all, acknowledgement_poll)) {
    if (std::chrono::steady_clock::now() < deadline) continue;
    return warn("an endpoint was closed with messages that a peer has not taken; they may be lost");
  }
}

// A connection that is closing carries no answers, and a peer's wish for a confirmation may still
// be on its way behind a message that the client has had. It is ahead of the answer to a last
// question.
void Endpoint::part_from_peers() {
  const auto deadline = std::chrono::steady_clock::now() + close_linger;
  std::vector<const Operation*> questions;
  std::set<Connection> open;
  for (const Target target : links.targets()) {
    const Result<EndpointInfo> info = worker.info(target);
    if (!info || info->state != EndpointState::open || !open.insert(info->endpoint).second)
      continue;
    transmissions.prepare(sends);
    Operation& question = transmissions.take(sends, nullptr, silent, FI_SEND);
    questions.push_back(&question);
    initiator.confirm(question, info->endpoint);
  }
  const auto is_answered = [](const Operation* question) { return question->outlet == nullptr; };
  domain->wait_until([&] { return std::erase_if(questions, is_answered), questions.empty(); },
                     close_linger);

  std::vector<Request> closes;
  for (const Target target : links.targets()) {
    if (const Request close = worker.close(target); close.pending()) closes.push_back(close);
  }
  const auto has_ended = [this](Request close) {
    return worker.test(close).status != Status::pending;
  };
  const auto left = std::chrono::ceil<Timeout>(deadline - std::chrono::steady_clock::now());
  domain->wait_until([&] { return std::erase_if(closes, has_ended), closes.empty(); },
                     std::max(left, Timeout(0)));
}

void Endpoint::shut_down() {
  // Operations that are outstanding end with no report.
  for (Outlet* outlet : {&sends, &receives, &reads, &writes, &remote_reads, &remote_writes}) {
    *outlet = {};
  }
  if (is_enabled_) {
    error_of([this] {
      stop_receiving();
      flush_injects();
      part_from_peers();
    });
    vector_->detach(*this);
    domain->remove(*this);
  }
  transmitter.drop_deferred();
  receiver.hand_over();
  worker = Worker();  // its last handlers use the other members, and regions
}

}  // namespace keel::ofi
