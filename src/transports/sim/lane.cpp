// Moves frames and streams between two simulated ends. It delays, splits and refuses data in every
// way that `Lane` allows, and asserts that the caller keeps its side of the contract.
#include "transports/sim/lane.hpp"

#include "base/assert.hpp"
#include "base/error.hpp"
#include "transports/sim/station.hpp"

namespace keel::detail::sim {
namespace {

constexpr std::size_t most_pieces = 64;
// However small the window, a new connection has room for its side of a handshake.
constexpr std::uint64_t handshake_packets = 2;

}  // namespace

SimLane::SimLane(Station& station, Destination far, LinkId link)
    : station_(station),
      network_(station.network()),
      far_(far),
      link_(link),
      connection_(network_.next_connection()),
      readable_(network_.random().chance(network_.options().readable_chance)),
      early_(std::make_shared<EarlyClaims>()) {
  station_.attach(*this);
  if (far.port != no_port)
    try_connect_at(network_.arrival(), network_.now() + station_.peer_timeout());
}

SimLane::SimLane(Station& station, SimLane& connector)
    : station_(station),
      network_(station.network()),
      far_{connector.station_.host(), 0},
      link_(connector.link_),
      connection_(connector.connection_),
      state_(State::open),
      accepted_(true),
      readable_(connector.readable_),
      peer_(&connector),
      early_(connector.early_) {}

SimLane::~SimLane() {
  KEEL_ASSERT(!station_.delivering());
  close();
}

void SimLane::schedule(TimePoint when, std::function<void(SimLane&)> action) {
  // The lane may be gone by then, so the event looks for it.
  network_.schedule(when, [&network = network_, near = station_.host(), far = far_.host,
                           wanted = number(), action = std::move(action)] {
    Station* station = network.station(near);
    if (station == nullptr) return;
    station->for_each_lane_to(far, [&](SimLane& lane) {
      if (lane.number() == wanted) action(lane);
    });
  });
}

bool SimLane::is_link_down() const {
  return network_.is_either_direction_down(station_.host(), far_.host, link_);
}

void SimLane::try_connect_at(TimePoint when, TimePoint gives_up_at) {
  schedule(when, [gives_up_at](SimLane& lane) {
    if (lane.state_ == State::connecting) lane.try_connect(gives_up_at);
  });
}

void SimLane::try_connect(TimePoint gives_up_at) {
  const TimePoint now = network_.now();
  if (is_link_down()) {
    if (stall_reports_ == StallReports::off && network_.on_connect_held_up) {
      network_.on_connect_held_up(station_.host(), far_.host);
    }
    if (now >= gives_up_at) return set_failed(now, Status::unreachable, "the host does not answer");
    return try_connect_at(std::min(now + station_.peer_timeout() / 4, gives_up_at), gives_up_at);
  }
  Station* server = network_.station(far_.host);
  peer_ = server == nullptr ? nullptr : server->queue_incoming(far_.port, *this);
  if (peer_ == nullptr) {
    end_.kind = LaneEnd::Kind::refused;
    return set_failed(network_.arrival(), Status::unreachable, "nothing listens there");
  }
  state_ = State::open;
  writable_at_ = network_.arrival();
}

bool SimLane::open_early() {
  if (state_ == State::connecting && !is_link_down()) {
    try_connect(network_.now());
    if (state_ == State::open) writable_at_ = never;
  }
  return state_ == State::open && peer_ != nullptr;
}

bool SimLane::claim_early(std::uint32_t index) {
  if (!accepted_ || early_->is_revoked || early_->count != index) return false;
  ++early_->count;
  return true;
}

std::uint32_t SimLane::revoke_early() {
  early_->is_revoked = true;
  return early_->count;
}

// The successor has this lane's number, and so gets the events that were scheduled for this one.
std::unique_ptr<DetachedLane> SimLane::detach() {
  if (is_closed()) return nullptr;
  auto successor = std::make_unique<SimLane>(station_, *this);
  successor->far_ = far_;
  successor->state_ = state_;
  successor->peer_ = std::exchange(peer_, nullptr);
  if (successor->peer_ != nullptr) successor->peer_->peer_ = successor.get();
  successor->inbox_ = std::exchange(inbox_, {});
  successor->unread_bytes_ = unread_bytes_;
  successor->packets_taken_ = packets_taken_;
  successor->silenced_until_ = silenced_until_;
  successor->silent_since_ = silent_since_;
  successor->fails_at_ = fails_at_;
  successor->end_ = end_;
  successor->failure_ = failure_;
  successor->reason_ = reason_;
  close();
  auto detached = std::make_unique<DetachedSimLane>();
  detached->lane = station_.keep_detached(std::move(successor));
  return detached;
}

DetachedSimLane::~DetachedSimLane() {
  if (const auto kept = lane.lock(); kept && *kept) (*kept)->close();
}

Bytes SimLane::qp_address() const {
  Bytes address;
  append(address, bytes_of(connection_));
  return address;
}

Bytes SimLane::addresses() const {
  Bytes addresses;
  append(addresses, bytes_of(RouteTarget{far_, link_}));
  return addresses;
}

std::unique_ptr<SimLane> SimLane::pair_with(Station& server) {
  auto answered = std::make_unique<SimLane>(server, *this);
  server.attach(*answered);
  peer_ = answered.get();
  answered->update_silence();
  return answered;
}

std::optional<Error> SimLane::connect_to(ConstBytes /*qp_address*/) {
  if (state_ != State::connecting) return Error{Status::unreachable, "the simulated QP has failed"};
  if (peer_ == nullptr || is_link_down() || network_.random().chance(upgrade_failure_chance)) {
    const Duration retries = network_.random().between({}, station_.peer_timeout());
    set_failed(network_.now() + retries, Status::unreachable, "the path does not work");
  } else {
    state_ = State::open;
    writable_at_ = network_.arrival();
  }
  return std::nullopt;
}

bool SimLane::has_room() {
  if (state_ != State::open || writable_at_ != never) return false;
  if (peer_ != nullptr && peer_->unread_bytes_ >= network_.options().window_bytes &&
      packets_taken_ >= handshake_packets) {
    waits_for_room_ = true;
    return false;
  }
  if (network_.random().chance(network_.options().busy_chance)) {
    writable_at_ = network_.arrival();
    return false;
  }
  return true;
}

bool SimLane::try_send(ConstBytes head, Pieces payload, std::size_t frame_bytes) {
  KEEL_ASSERT(!head.empty() && head.size() % 8 == 0 && frame_bytes <= max_frame_bytes);
  if (!has_room()) return false;
  Bytes frame;
  frame.reserve(frame_bytes);
  append(frame, head);
  for (const ConstBytes piece : payload) append(frame, piece);
  KEEL_ASSERT(frame.size() == frame_bytes);
  send_frame(std::move(frame));
  return true;
}

void SimLane::send_frame(Bytes frame) {
  Packet packet{std::nullopt, std::move(frame), ++packets_taken_};
  if (stream_owed_bytes_ == 0) return transmit(std::move(packet));
  behind_stream_.push_back(std::move(packet));
}

std::size_t SimLane::try_stream(StreamId stream, Pieces pieces) {
  KEEL_ASSERT(!pieces.empty() && pieces.size() <= most_pieces);
  KEEL_ASSERT(stream_owed_bytes_ == 0 || stream == stream_);
  if (!has_room()) return 0;
  std::size_t offered = 0;
  for (const ConstBytes piece : pieces) {
    KEEL_ASSERT(!piece.empty());
    offered += piece.size();
  }
  if (stream_owed_bytes_ == 0) stream_owed_bytes_ = offered;
  stream_ = stream;

  std::size_t taken = std::min({offered, stream_owed_bytes_, network_.options().window_bytes});
  Random& random = network_.random();
  if (random.chance(network_.options().split_chance)) taken = random.between(1, taken);
  Packet packet{stream, {}, ++packets_taken_};
  for (const ConstBytes piece : pieces) {
    append(packet.bytes, piece.first(std::min(piece.size(), taken - packet.bytes.size())));
  }
  transmit(std::move(packet));

  stream_owed_bytes_ -= taken;
  for (; stream_owed_bytes_ == 0 && !behind_stream_.empty(); behind_stream_.pop_front()) {
    transmit(std::move(behind_stream_.front()));
  }
  return taken;
}

// Like a socket, a lane accepts bytes until it has learnt that its peer has closed.
void SimLane::transmit(Packet packet) {
  if (peer_ == nullptr) return;
  packet.arrives_at = network_.arrival();
  peer_->unread_bytes_ += packet.bytes.size();
  peer_->inbox_.push_back(std::move(packet));
}

ReadResult SimLane::read(std::uint64_t address, std::span<const MutableBytes> into) {
  KEEL_ASSERT(into.size() <= most_pieces);
  if (!readable_ || is_link_down()) return ReadResult::refused;
  if (peer_ == nullptr) return ReadResult::revoked;
  if (network_.random().chance(network_.options().refused_read_chance)) return ReadResult::refused;
  const auto* from = reinterpret_cast<const std::byte*>(address);
  for (const MutableBytes piece : into) {
    copy_bytes(piece.data(), from, piece.size());
    from += piece.size();
  }
  return ReadResult::done;
}

TimePoint SimLane::next_due() const {
  if (!has_sink_) return never;
  if (has_stall_news()) return {};
  if (state_ != State::broken && network_.is_direction_down(far_.host, station_.host(), link_)) {
    // Nothing arrives, not even the news of room. If the other direction works, a busy spell ends.
    const bool can_send = !network_.is_direction_down(station_.host(), far_.host, link_);
    return can_send && !waits_for_room_ ? writable_at_ : never;
  }
  if (inbox_.empty()) return std::min(fails_at_, writable_at_);
  return std::min(std::max(inbox_.front().arrives_at, inbox_.front().held_until), writable_at_);
}

void SimLane::deliver_next() {
  if (has_stall_news()) {
    has_reported_stall_ = is_stalled_;
    return is_stalled_ ? sink().on_stalled(network_.now() - silent_since_) : sink().on_recovered();
  }
  if (writable_at_ <= network_.now()) {
    writable_at_ = never;
    waits_for_room_ = false;
    return sink().on_writable();
  }
  if (!inbox_.empty()) return deliver_packet();
  close();
  sink().on_failure(make_error(failure_, "sim {}: {}", remote(), reason_));
}

void SimLane::deliver_packet() {
  const Packet packet = std::move(inbox_.front());
  inbox_.pop_front();
  unread_bytes_ -= packet.bytes.size();
  if (peer_ != nullptr && peer_->waits_for_room_ && peer_->writable_at_ == never &&
      unread_bytes_ < network_.options().window_bytes) {
    peer_->writable_at_ = network_.arrival();
  }
  if (packet.stream) return deliver_stream(*packet.stream, packet.bytes);
  sink().on_frame(packet.bytes);
}

void SimLane::deliver_stream(StreamId stream, ConstBytes bytes) {
  Random& random = network_.random();
  while (!bytes.empty() && state_ != State::closed) {
    ConstBytes piece = bytes;
    if (random.chance(network_.options().split_chance)) {
      piece = piece.first(random.between(1, piece.size()));
    }
    // A simulated world runs on one thread at a time, and so needs no lock.
    const MutableBytes landing =
        random.chance(0.5) ? sink().receive_buffer(stream).bytes : MutableBytes{};
    if (!landing.empty()) {
      const std::size_t size_bytes = std::min(landing.size(), piece.size());
      copy_bytes(landing.data(), piece.data(), size_bytes);
      piece = landing.first(size_bytes);
    }
    bytes = bytes.subspan(piece.size());
    sink().on_stream(stream, piece);
  }
}

void SimLane::set_failed(TimePoint when, Status status, std::string_view reason) {
  hang_up(LaneEnd::Kind::reset);
  state_ = State::broken;
  writable_at_ = never;
  fails_at_ = when;
  failure_ = status;
  reason_ = reason;
}

void SimLane::hang_up(LaneEnd::Kind kind) {
  if (peer_ == nullptr) return;
  peer_->end_.kind = kind;
  if (kind == LaneEnd::Kind::reset) peer_->reason_ = "the connection was reset";
  peer_->fails_at_ = network_.arrival();
  peer_->peer_ = nullptr;
  peer_ = nullptr;
}

void SimLane::close() {
  if (state_ == State::closed) return;
  hang_up(LaneEnd::Kind::closed_by_peer);
  state_ = State::closed;
  inbox_.clear();
  writable_at_ = fails_at_ = never;
  station_.detach(*this);
}

void SimLane::reset() {
  hang_up(LaneEnd::Kind::reset);
  close();
}

std::string SimLane::remote() const {
  return fmt::format("{}:{}", network_.name(far_.host), far_.port);
}

}  // namespace keel::detail::sim
