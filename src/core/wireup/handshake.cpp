// Turns what a server has answered into errors.
#include "core/wireup/handshake.hpp"

namespace keel::detail {

std::string printable(ConstBytes bytes) {
  std::string text;
  for (const std::byte each : bytes) {
    const auto letter = static_cast<char>(each);
    text += letter >= ' ' && letter <= '~' ? letter : '?';
  }
  return text;
}

Error explain(const Refuse& refuse) {
  switch (refuse.reason) {
    case Refusal::version:
      return make_error(Status::unsupported, "it speaks wire version {}, and this Keel speaks {}",
                        refuse.version, wire_version);
    case Refusal::wrong_worker:
      return {Status::unreachable, "another worker is there; the one that is meant may have ended"};
    case Refusal::wrong_key:
      return {Status::rejected, "the two sides do not have the same key"};
    case Refusal::rejected:
      return {Status::rejected, "the listener has turned the connection down"};
    case Refusal::duplicate:
      return {Status::peer_failed, "the peer has this connection already"};
    case Refusal::try_again:
      return {Status::unreachable,
              "the handshake was too slow for its settings handshake_timeout and "
              "pending_connections"};
    case Refusal::full:
      return {Status::limit_reached, "the peer is out of memory, or has 2^24 endpoints already"};
    case Refusal::ended:
      return {Status::peer_failed, "the peer has ended its side of it"};
  }
  return {Status::rejected, "it refused for a reason that this Keel does not know"};
}

std::optional<Error> HandshakeLane::connect_upgrade(const Upgrade& reply, ConstBytes body) {
  if (reply.kind == Upgrade::Kind::answer) return upgrade_->connect_to(body);
  const bool is_limit = reply.kind == Upgrade::Kind::exhausted;
  return make_error(is_limit ? Status::limit_reached : Status::unreachable, "at the peer, {}",
                    printable(body));
}

}  // namespace keel::detail
