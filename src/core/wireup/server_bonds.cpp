// The server's side of the handshake, as far as it concerns bonds: it opens one, repeats an ACCEPT
// that was lost, and joins further lanes.
#include "core/wireup/acceptor.hpp"
#include "core/wireup/wireup.hpp"

namespace keel::detail {

bool Acceptor::PendingConnection::allows_bond() const {
  return wireup_.runtime.config.reconnect && &transport_ == &wireup_.platform.port_transport();
}

void Acceptor::PendingConnection::prepare_bond(ConstBytes paths) {
  own_offer_ = acceptor_.offer_bond(lane(), accept_packet_);
  bond_ =
      std::make_unique<WorkerBond>(wireup_, BondKeys(secret_, request_.bond_nonce, false), false);
  bond_->prepare(
      lane(),
      {transcript.hello.client, request_.bond, paths, transcript.hello.serial, is_upgraded()},
      accept_packet_.size());
}

// False if the REQUEST is a new one.
bool Acceptor::PendingConnection::try_repeat_accept() {
  WorkerBond* bond = bond_ ? wireup_.bonds.find(bond_->keys.id) : nullptr;
  if (bond == nullptr) return false;
  const WorkerEndpoint* endpoint = wireup_.endpoints.find(bond->accepted.endpoint);
  const LaneId name = LaneId::of_first(is_upgraded(), transcript.hello.serial);
  if (endpoint == nullptr || !same_secret(bond->keys.secret, bond_->keys.secret) ||
      !bond->may_reopen(name)) {
    refuse(Refusal::duplicate);
    return true;
  }
  write_accept(*endpoint, bond->accepted.budget_bytes);
  lane().mark_accepted();
  bond->reopen(std::move(owned_lane()), name, std::move(accept_packet_));
  drop(Event::accepted);
  return true;
}

void Acceptor::PendingConnection::on_join_hello() {
  const Hello& hello = transcript.hello;
  listener_ = Listener::none;
  if (hello.server != wireup_.identity.incarnation || !allows_bond()) {
    return turn_away(Refusal::wrong_worker);
  }
  WorkerBond* bond = wireup_.bonds.find(hello.bond);
  if (bond == nullptr) return refuse(Refusal::ended);
  secret_ = bond->keys.secret;
  if (!same_secret(hello.proof, transcript.hello_proof(secret_))) {
    return turn_away(Refusal::wrong_key);
  }
  if (bond->state() == BondHealth::State::opening) return refuse(Refusal::try_again);
  if (bond->is_fresh(hello.serial)) {
    timer_.stop();
    is_sign_of_life_ = true;
    // One for each bond takes the place of a lost lane, and so is beyond the limit.
    const bool is_first = bond->add_incoming_join();
    acceptor_.pending_.move(*this, is_first ? EvictionClass::parked : EvictionClass::proven);
    wireup_.platform.note_pending(acceptor_.pending_.counted());
  }
  challenge(nullptr);
}

void Acceptor::PendingConnection::end_sign_of_life() noexcept {
  if (!std::exchange(is_sign_of_life_, false)) return;
  WorkerBond* bond = wireup_.bonds.find(transcript.hello.bond);
  if (bond != nullptr) bond->remove_incoming_join(lane().how_it_ended().silence);
}

void Acceptor::PendingConnection::on_join(ConstBytes frame) {
  Join join;
  if (!Reader(frame).read_last(join)) return turn_away(std::nullopt);
  if (!same_secret(join.proof, transcript.proof(secret_, join))) {
    return turn_away(Refusal::wrong_key);
  }
  WorkerBond* bond = wireup_.bonds.find(transcript.hello.bond);
  if (bond == nullptr || !same_secret(bond->keys.secret, secret_)) return refuse(Refusal::ended);
  const LaneId name{join.path, transcript.hello.serial};
  if (!bond->may_join(name, is_upgraded())) return refuse(Refusal::duplicate);

  Join joined{.type = PacketType::joined, .path = join.path, .received = bond->received()};
  joined.proof = transcript.proof(secret_, joined);
  end_sign_of_life();
  lane().mark_accepted();
  bond->join(std::move(owned_lane()), name, join.received,
             Bytes(bytes_of(joined).begin(), bytes_of(joined).end()));
  drop(Event::accepted);
}

}  // namespace keel::detail
