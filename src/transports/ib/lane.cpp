// The life of a lane over verbs.
#include "transports/ib/lane.hpp"

#include <algorithm>

#include "base/error.hpp"

namespace keel::detail::ib {
namespace {

// A probe goes out within two ticks of the last sign of life.
constexpr int most_silent_ticks = ticks_per_timeout - 3;
constexpr int most_ticks_for_a_path = 3;
constexpr std::chrono::milliseconds lookup_poll_interval{5};

}  // namespace

IbLane::IbLane(Interface& iface, PortState port, std::string remote)
    : iface_(iface),
      port_(std::move(port)),
      introduced_as_(std::move(remote)),
      send_qp_(std::make_unique<SendQp>(iface, static_cast<Member&>(*this))),
      rma_qp_(iface, *this, [this](const Renewal& renewal) { send_renewal(renewal); }) {}

std::optional<Error> IbLane::open() {
  auto error = send_qp_->open(RmaQp::depth);
  if (!error) error = rma_qp_.open(send_qp_->completions(), port_);
  if (!error) iface_.add(*this);
  return error;
}

Bytes IbLane::qp_address() const {
  QpAddress card{.mtu = static_cast<std::uint8_t>(port_.mtu),
                 .chosen_index = path_ ? path_->peer_gid.index : std::uint8_t{0},
                 .lid = port_.lid,
                 .credits = Window::least_size,
                 .messages = send_qp_->name()};
  rma_qp_.fill(card);
  const auto pkeys = path_ ? std::span(&path_->pkey, 1) : std::span(port_.pkeys);
  std::ranges::transform(pkeys.first(std::min(pkeys.size(), card.pkeys.size())), card.pkeys.begin(),
                         &Pkey::key);
  return pack_card(card, path_ ? std::span(&path_->own_gid, 1) : std::span(port_.gids));
}

std::optional<Error> IbLane::set_peer(const PeerCard& peer) {
  const Result<Path> path = choose_path(iface_.config, iface_.adapter.port, port_, peer);
  if (!path) return path.error();
  path_ = *path;
  peer_ = peer.card;
  state_ = State::joined;
  send_qp_->meet(peer_);
  rma_qp_.meet(*path, peer_);
  return look_up_peer();
}

// The peer's trial needs the last of these, so once that has succeeded all are connected.
std::optional<Error> IbLane::connect() noexcept {
  auto error = rma_qp_.connect_outgoing(peer_);
  if (!error) error = send_qp_->connect(*path_, peer_);
  if (!error) error = rma_qp_.connect_incoming(peer_);
  return error;
}

std::optional<Error> IbLane::accept(const PeerCard& peer) {
  if (auto error = set_peer(peer)) return error;
  // The peer tries the path as soon as it has the answer, whenever this worker is driven next.
  if (lookup_ && lookup_->on_success([this] { connect_error_ = connect(); })) {
    await_lookup();
    return std::nullopt;
  }
  if (auto error = take_lookup_error()) return error;
  return connect();
}

std::optional<Error> IbLane::connect_to(ConstBytes card) {
  return or_out_of_memory([&]() -> std::optional<Error> {
    if (verdict_) return verdict_;
    const Result<PeerCard> peer = parse_card(card);
    if (!peer) return peer.error();
    std::erase_if(port_.gids,
                  [&](const Gid& each) { return each.index != peer->card.chosen_index; });
    if (port_.gids.empty()) {
      return make_error(Status::protocol_error, "the peer has chosen a GID that was not offered");
    }
    if (auto error = set_peer(*peer)) return error;
    state_ = State::resolving;
    if (lookup_ && !lookup_->outcome()) {
      await_lookup();
      return std::nullopt;
    }
    if (auto error = take_lookup_error()) return error;
    return try_path();
  });
}

std::optional<Error> IbLane::try_path() {
  state_ = State::joined;
  auto error = connect();
  if (!error) rma_qp_.try_path();
  return error;
}

std::optional<Error> IbLane::look_up_peer() {
  if (port_.is_infiniband() || lookup_) return std::nullopt;
  auto lookup = iface_.neighbours.look_up(*path_);
  if (!lookup) return lookup.error();
  lookup_ = std::move(lookup).value();
  return std::nullopt;
}

// Precondition: the lookup, if there is one, has ended.
std::optional<Error> IbLane::take_lookup_error() {
  const int code = lookup_ ? lookup_->outcome().value_or(0) : 0;
  lookup_.reset();
  lookup_timer_.stop();
  if (code == 0) return std::exchange(connect_error_, std::nullopt);
  return no_path(iface_.adapter, *path_,
                 system_error("cannot resolve its Ethernet address", code, Status::unreachable));
}

void IbLane::await_lookup() {
  lookup_timer_.start<&IbLane::on_lookup_timer>(iface_.reactor().timers(),
                                                Reactor::now() + lookup_poll_interval, *this);
}

void IbLane::on_lookup_timer() {
  if (!lookup_->outcome()) iface_.reactor().overlook_event();
  resume();
}

// Does what has waited for the lookup, or waits further.
void IbLane::resume() {
  if (lookup_ && !lookup_->outcome()) return await_lookup();
  auto error = take_lookup_error();
  if (!error && state_ == State::resolving) error = try_path();
  if (error) return set_failed(as_lane_failure(*error));
  for (const Renewal& renewal : std::exchange(renewals_, {})) rma_qp_.on_renewal(renewal);
}

void IbLane::on_renewal(const Renewal& renewal) {
  // A lookup that has ended already is too old to show that connecting would not block.
  if (!verdict_ && lookup_ && lookup_->outcome()) resume();
  if (verdict_) return;
  if (renewals_.size() == renewals_.capacity()) {
    return set_failed(
        make_error(Status::protocol_error, "it does not wait for a renewal's answer"));
  }
  renewals_.push_back(renewal);
  if (const auto error = or_out_of_memory([this] { return look_up_peer(); }))
    return set_failed(as_lane_failure(*error));
  resume();
}

void IbLane::keep_auxiliary(std::unique_ptr<Lane> introducer) {
  state_ = State::open;
  introducer_ = std::move(introducer);
  introducer_->set_sink(introducer_sink_);
}

std::string IbLane::remote() const {
  if (!path_) return introduced_as_;
  return fmt::format("{} ({} by {})", introduced_as_, to_string(*path_), iface_.adapter.name);
}

Rkey IbLane::register_payload(std::uint64_t id, ConstBytes memory) {
  if (!is_sound() || memory.size() <= copied_bytes) return {};
  auto loan = loans_.find(id);
  if (loan == loans_.end()) {
    const auto add = [&] {
      loan = loans_.emplace(id, iface_.registry.register_for_remote_read(memory)).first;
    };
    if (!try_allocating(add)) return {};
  }
  const Pin& pin = loan->second;
  return pin ? Rkey{address_of(memory), pin->rkey} : Rkey();
}

void IbLane::on_introducers_frame(ConstBytes frame) {
  Renewal renewal;
  if (Reader(frame).read_last(renewal) &&
      (renewal.type == Renewal::Type::ask || renewal.type == Renewal::Type::answer)) {
    return on_renewal(renewal);
  }
  on_stray();
  // A server that has given the handshake up says so on the lane that it knows, as its last word.
  if (!send_qp_->has_received() && !std::exchange(has_had_last_word_, true)) sink().on_frame(frame);
}

void IbLane::on_stray() {
  set_failed(
      make_error(Status::protocol_error, "it sent data on the connection that only introduces"));
}

// Only a peer that asks and never reads can fill the socket.
void IbLane::send_renewal(const Renewal& renewal) {
  if (introducer_ && introducer_->try_send(bytes_of(renewal), {}, sizeof renewal)) return;
  set_failed(make_error(Status::peer_failed, "it takes no renewal of a queue pair"));
}

void IbLane::on_tick() {
  if (verdict_) return;
  const bool is_open = state_ == State::open;
  // Until the handshake has chosen the lane, the peer's side may not be ready for a probe.
  const int silent_ticks = std::max(is_open ? send_qp_->on_tick() : 0, rma_qp_.on_tick());
  if (silent_ticks < (is_open ? most_silent_ticks : most_ticks_for_a_path)) return;
  if (!is_open) return set_failed(make_error(Status::unreachable, "its device does not answer"));
  set_failed(
      make_error(Status::peer_failed,
                 "its device has gone silent: it is down or cut off (the setting peer_timeout "
                 "is {:g} s)",
                 std::chrono::duration<double>(iface_.config.peer_timeout).count()));
}

void IbLane::on_slots() {
  rma_qp_.pump();
  if (is_sound()) sink().on_writable();
}

void IbLane::set_failed(const Error& error, Sign sign) {
  if ((verdict_ && sign <= sign_) || state_ == State::closed) return;
  sign_ = sign;
  verdict_ = or_out_of_memory([&] {
    if (state_ == State::open || error.status == Status::protocol_error) return copy_error(error);
    const bool is_limit = error.status == Status::limit_reached;
    return make_error(is_limit ? Status::limit_reached : Status::unreachable, "cannot reach {}: {}",
                      remote(), error.message);
  });
  iface_.report_later(*this);
}

void IbLane::report_failure() {
  close();
  if (verdict_) sink().on_failure(*verdict_);
}

void IbLane::close() {
  const State before = std::exchange(state_, State::closed);
  if (before == State::closed) return;
  lookup_timer_.stop();
  lookup_.reset();  // its thread touches the QPs no more
  const bool was_member = is_listed<Member>(*this);
  unlist<Member>(*this);
  unlist<Condemned>(*this);
  unlist<WaitsForSlots>(*this);
  rma_qp_.close();
  if (before == State::open && !verdict_) {
    send_qp_->deliver_rest([this] { return introducer_->is_peer_there(); });
  }
  send_qp_->close();
  // One that was never connected holds no receive buffer.
  if (was_member && before != State::offered) iface_.keep_until_drained(std::move(send_qp_));
  send_qp_.reset();
  loans_.clear();
  if (introducer_) introducer_->close();
}

}  // namespace keel::detail::ib
