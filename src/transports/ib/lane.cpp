// The life of a lane over verbs.
#include "transports/ib/lane.hpp"

#include <algorithm>

#include "base/error.hpp"

namespace keel::detail::ib {
namespace {

// A probe goes out within two ticks of the last sign of life.
constexpr int most_silent_ticks = ticks_per_timeout - 3;
constexpr int most_ticks_for_a_path = 3;

}  // namespace

IbLane::IbLane(Hub& hub, PortState port, std::string remote)
    : hub_(hub),
      port_(std::move(port)),
      introduced_as_(std::move(remote)),
      messenger_(std::make_unique<Messenger>(hub, static_cast<Member&>(*this))),
      mover_(hub, *this, [this](const Renewal& renewal) { send_renewal(renewal); }) {}

std::optional<Error> IbLane::open() {
  auto error = messenger_->open(Mover::depth);
  if (!error) error = mover_.open(messenger_->completions(), port_);
  if (!error) hub_.add(*this);
  return error;
}

Bytes IbLane::card() const {
  Card card{.mtu = static_cast<std::uint8_t>(port_.mtu),
            .chosen_index = path_ ? path_->peer_gid.index : std::uint8_t{0},
            .lid = port_.lid,
            .credits = Window::least_size,
            .messages = messenger_->name()};
  mover_.fill(card);
  return pack_card(card, path_ ? std::span(&path_->own_gid, 1) : std::span(port_.gids));
}

std::optional<Error> IbLane::accept(const PeerCard& peer) {
  const Result<Path> path = choose_path(hub_.config, hub_.adapter.port, port_, peer);
  if (!path) return path.error();
  path_ = *path;
  state_ = State::joined;
  if (auto error = messenger_->connect(*path, peer.card)) return error;
  return mover_.connect(*path, peer.card);
}

std::optional<Error> IbLane::join(ConstBytes card) {
  if (verdict_) return verdict_;
  const Result<PeerCard> peer = parse_card(card);
  if (!peer) return peer.error();
  std::erase_if(port_.gids, [&](const Gid& each) { return each.index != peer->card.chosen_index; });
  if (port_.gids.empty()) {
    return Error{Status::protocol_error, "the peer has chosen a GID that was not offered"};
  }
  if (auto error = accept(*peer)) return error;
  mover_.try_path();
  return std::nullopt;
}

void IbLane::keep(std::unique_ptr<Lane> introducer) {
  state_ = State::open;
  introducer_ = std::move(introducer);
  introducer_->set_sink(introducer_sink_);
}

std::string IbLane::remote() const {
  if (!path_) return introduced_as_;
  return fmt::format("{} ({} by {})", introduced_as_, to_string(*path_), hub_.adapter.name);
}

DeviceKey IbLane::lend(std::uint64_t id, ConstBytes memory) {
  if (!is_sound() || memory.size() <= copied_bytes) return {};
  const auto [loan, is_new] = loans_.try_emplace(id);
  Pin& pin = loan->second;
  if (is_new) {
    Registry& registry = hub_.registry;
    pin = registry.find(memory);
    if (!pin && registry.is_worth_pinning(memory))
      pin = registry.pin(memory, IBV_ACCESS_REMOTE_READ);
  }
  return pin ? DeviceKey{address_of(memory), pin->rkey} : DeviceKey();
}

void IbLane::on_introducers_frame(ConstBytes frame) {
  Renewal renewal;
  if (Reader(frame).read_last(renewal) &&
      (renewal.type == Renewal::Type::ask || renewal.type == Renewal::Type::answer)) {
    return mover_.on_renewal(renewal);
  }
  on_stray();
  // A server that has given the handshake up says so on the lane that it knows, as its last word.
  if (!messenger_->has_received() && !std::exchange(has_had_last_word_, true))
    sink().on_frame(frame);
}

void IbLane::on_stray() {
  condemn({Status::protocol_error, "it sent data on the connection that only introduces"});
}

// Only a peer that asks and never reads can fill the socket.
void IbLane::send_renewal(const Renewal& renewal) {
  if (introducer_ && introducer_->try_send(bytes_of(renewal), {}, sizeof renewal)) return;
  condemn({Status::peer_failed, "it takes no renewal of a queue pair"});
}

void IbLane::on_tick() {
  if (verdict_) return;
  const bool is_open = state_ == State::open;
  // Until the handshake has chosen the lane, the peer's side may not be ready for a probe.
  const int silent_ticks = std::max(is_open ? messenger_->on_tick() : 0, mover_.on_tick());
  if (silent_ticks < (is_open ? most_silent_ticks : most_ticks_for_a_path)) return;
  if (!is_open) return condemn({Status::unreachable, "its device does not answer"});
  condemn(make_error(Status::peer_failed,
                     "its device has gone silent: it is down or cut off (the setting peer_timeout "
                     "is {:g} s)",
                     std::chrono::duration<double>(hub_.config.peer_timeout).count()));
}

void IbLane::on_slots() {
  mover_.pump();
  if (is_sound()) sink().on_writable();
}

void IbLane::condemn(const Error& error, Sign sign) {
  if ((verdict_ && sign <= sign_) || state_ == State::closed) return;
  sign_ = sign;
  verdict_ = error;
  if (state_ != State::open && error.status != Status::protocol_error) {
    verdict_ = make_error(Status::unreachable, "cannot reach {}: {}", remote(), error.message);
  }
  hub_.report_later(*this);
}

void IbLane::report_failure() {
  close();
  sink().on_failure(verdict_.value_or(Error()));
}

void IbLane::close() {
  const State before = std::exchange(state_, State::closed);
  if (before == State::closed) return;
  const bool was_member = is_listed<Member>(*this);
  unlist<Member>(*this);
  unlist<Condemned>(*this);
  unlist<WaitsForSlots>(*this);
  mover_.close();
  if (before == State::open && !verdict_) {
    messenger_->deliver_rest([this] { return introducer_->is_peer_there(); });
  }
  messenger_->close();
  // One that was never connected holds no receive buffer.
  if (was_member && before != State::offered) hub_.keep_until_drained(std::move(messenger_));
  messenger_.reset();
  loans_.clear();
  if (introducer_) introducer_->close();
}

}  // namespace keel::detail::ib
