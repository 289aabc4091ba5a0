// Closes an endpoint so that peers get what it has sent, and learn which of their sends it
// received.
#include <algorithm>

#include "ofi/endpoint.hpp"

namespace keel::ofi {
namespace {

// How long closing waits for injects to leave, and then for peers to confirm that they have all.
constexpr Timeout inject_linger{10'000};
constexpr Timeout close_linger{1'000};
constexpr Timeout acknowledgement_poll{2};

}  // namespace

// Claims all unexpected messages, so that any message that a probe finds later came too late.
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

// Waits for injects, which have no completion that the client could wait for. Data in a socket is
// not safe either: after the close, any packet from the peer resets the connection and discards it.
void Endpoint::flush_injects() {
  transmitter.cancel_all_but_injects();
  const std::function<bool()> has_sent_all = [this] {
    if (transmitter.has_unsent_injects()) return false;
    const Result<std::uint64_t> bytes = worker.counter("unacknowledged_bytes");
    return !bytes || *bytes == 0;
  };
  const auto deadline = std::chrono::steady_clock::now() + inject_linger;
  // A TCP acknowledgement is no event, so this polls.
  while (!domain->wait_until(has_sent_all, acknowledgement_poll)) {
    if (std::chrono::steady_clock::now() < deadline) continue;
    return warn("an endpoint was closed with messages that a peer has not taken; they may be lost");
  }
}

// A closing connection carries no replies, but a peer may still ask to confirm a message that the
// client has received. One last round trip lets such requests arrive and be served before the
// close.
void Endpoint::disconnect_peers() {
  const auto deadline = std::chrono::steady_clock::now() + close_linger;
  std::vector<const Operation*> requests;
  std::set<Connection> open;
  for (const Target target : links.targets()) {
    const Result<EndpointInfo> info = worker.info(target);
    if (!info || info->state != EndpointState::open || !open.insert(info->endpoint).second)
      continue;
    transmissions.prepare(sends);
    Operation& request = transmissions.take(sends, nullptr, no_completion, FI_SEND);
    requests.push_back(&request);
    initiator.confirm(request, info->endpoint);
  }
  const auto has_reply = [](const Operation* request) { return request->binding == nullptr; };
  domain->wait_until([&] { return std::erase_if(requests, has_reply), requests.empty(); },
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
  for (Binding* binding : {&sends, &receives, &reads, &writes, &remote_reads, &remote_writes}) {
    *binding = {};
  }
  if (is_enabled_) {
    error_of([this] {
      stop_receiving();
      flush_injects();
      disconnect_peers();
    });
    vector_->detach(*this);
    domain->remove(*this);
  }
  transmitter.drop_deferred();
  receiver.attach_handler();
  worker = Worker();  // its last handlers use the other members, and regions
}

}  // namespace keel::ofi
