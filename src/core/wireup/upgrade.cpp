// Makes and reads the packets of an upgrade.
#include "core/wireup/upgrade.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "core/api/worker_impl.hpp"

namespace keel::detail {
namespace {

void send_upgrade(HandshakeLane& lane, const Token& secret, Upgrade::Kind kind, ConstBytes body) {
  Upgrade packet{.kind = kind};
  body = body.first(std::min(body.size(), Upgrade::most_body_bytes));
  packet.proof = lane.transcript.proof(secret, packet, body);
  lane.send(packet, body);
}

// A limit is the user's to raise, and the fall-back to TCP would hide it.
void warn_of_limit(const WorkerImpl& worker, const Error& error) {
  if (error.status != Status::limit_reached) return;
  warn_once(worker.config.log_level, "an endpoint cannot use RDMA: " + error.message);
}

// The peer's words end up in logs.
std::string printable(ConstBytes bytes) {
  std::string text;
  for (const std::byte each : bytes) {
    const auto letter = static_cast<char>(each);
    text += letter >= ' ' && letter <= '~' ? letter : '?';
  }
  return text;
}

}  // namespace

std::optional<Error> offer_upgrade(WorkerImpl& worker, HandshakeLane& lane, const Token& secret) {
  Transport& upgrade = *worker.platform.upgrade_transport();
  if (auto error = upgrade.why_unavailable()) return error;
  if ((lane.transcript.challenge.flags & Challenge::has_rdma) == 0) {
    return Error{Status::unreachable,
                 "the peer has no RDMA device, or does not offer it (see KEEL_TRANSPORTS)"};
  }
  auto offered = upgrade.offer_upgrade(lane.lane().remote());
  if (!offered) return warn_of_limit(worker, offered.error()), offered.error();
  send_upgrade(lane, secret, Upgrade::Kind::offer,
               lane.hold_upgrade(std::move(offered).value()).qp_address());
  return std::nullopt;
}

std::optional<Error> answer_upgrade(WorkerImpl& worker, HandshakeLane& lane, const Token& secret,
                                    ConstBytes card) {
  auto answered = worker.platform.upgrade_transport()->answer_upgrade(lane.lane().remote(), card);
  if (answered) {
    send_upgrade(lane, secret, Upgrade::Kind::answer,
                 lane.hold_upgrade(std::move(answered).value()).qp_address());
    return std::nullopt;
  }
  const Error error = answered.error();
  warn_of_limit(worker, error);
  const bool is_limit = error.status == Status::limit_reached;
  send_upgrade(lane, secret, is_limit ? Upgrade::Kind::exhausted : Upgrade::Kind::declined,
               std::as_bytes(std::span(error.message)));
  return error;
}

std::optional<Error> join_upgrade(HandshakeLane& lane, const Upgrade& answer, ConstBytes body) {
  if (answer.kind == Upgrade::Kind::answer) return lane.upgrade().connect_to(body);
  const bool is_limit = answer.kind == Upgrade::Kind::exhausted;
  return make_error(is_limit ? Status::limit_reached : Status::unreachable, "at the peer, {}",
                    printable(body));
}

}  // namespace keel::detail
