// Passes packets through the tap's rules, and holds them up while the worker is stopped.
#include "sim/tapped_lane.hpp"

#include "base/error.hpp"
#include "sim/tap.hpp"

namespace keel::detail::sim {

using keel::sim::When;

TappedLane::TappedLane(Tap& tap, std::unique_ptr<Lane> inner)
    : tap_(tap), inner_(std::move(inner)) {
  inner_->set_sink(*this);
  tap_.lanes_.push_back(this);
}

template <class Call>
void TappedLane::call_sink(Call call) {
  const HeapScope charged(&tap_.heap_);
  call();
}

void TappedLane::report_writable() {
  call_sink([this] { sink().on_writable(); });
}

void TappedLane::close() {
  const HeapScope exempt(nullptr);
  tap_.forget(*this);
  if (std::exchange(open_, false)) inner_->close();
  if (auxiliary_) auxiliary_->close();
}

// The connection leaves the tap, since a worker that has none may adopt it.
std::unique_ptr<DetachedLane> TappedLane::detach() {
  const HeapScope exempt(nullptr);
  std::unique_ptr<DetachedLane> connection = open_ && !has_failed_ ? inner_->detach() : nullptr;
  close();
  return connection;
}

bool TappedLane::open_early() {
  const HeapScope exempt(nullptr);
  return open_ && !tap_.paused() && inner_->open_early();
}

std::optional<Error> TappedLane::connect_to(ConstBytes qp_address) {
  const HeapScope exempt(nullptr);
  return inner_->connect_to(qp_address);
}

// A simulated lane learns of its peer's death by itself, so the auxiliary lane only stays open.
void TappedLane::keep_auxiliary(std::unique_ptr<Lane> auxiliary) {
  static struct Discard final : LaneSink {
    void on_frame(ConstBytes /*frame*/) override {}
    void on_stream(StreamId /*stream*/, ConstBytes /*piece*/) override {}
    void on_writable() override {}
    void on_failure(const Error& /*error*/) override {}
  } discard;
  auxiliary_ = std::move(auxiliary);
  auxiliary_->set_sink(discard);
  if (!open_) auxiliary_->close();
}

void TappedLane::reset() {
  const HeapScope exempt(nullptr);
  if (open_) inner_->reset();
  close();
}

void TappedLane::report_stalls(StallReports when) {
  is_of_bond_ = true;
  inner_->report_stalls(when);
}

void TappedLane::sever(LaneEnd::Kind kind, Status status) {
  if (!open_) return;
  severed_as_ = kind;
  kind == LaneEnd::Kind::reset ? reset() : close();
  tap_.defer(*this, [this, status] {
    const Error error = make_error(status, "a fault has cut the connection to {}", remote());
    call_sink([&] { sink().on_failure(error); });
  });
}

bool TappedLane::may_send(PacketType kind) {
  if (open_ && !tap_.stopped()) tap_.apply_rules(When::before_send, {kind, 0, {}}, *this);
  // A real lane allocates its buffers when it first sends, and fails if it cannot.
  if (open_ && frames_sent_ == 0 && !tap_.heap_.try_allocate())
    sever(LaneEnd::Kind::closed_by_peer, Status::limit_reached);
  if (!open_) return false;
  if (!tap_.stopped()) return true;
  if (!std::exchange(owes_writable_, true)) {
    tap_.defer(*this, [this] {
      owes_writable_ = false;
      report_writable();
    });
  }
  return false;
}

void TappedLane::note_sent(const Packet& packet) {
  tap_.on_sent(*this, packet);
  tap_.apply_rules(When::after_send, packet, *this);
}

bool TappedLane::try_send(ConstBytes head, Pieces payload, std::size_t frame_bytes) {
  const HeapScope exempt(nullptr);
  const auto kind = static_cast<PacketType>(head.front());
  if (!may_send(kind) || !inner_->try_send(head, payload, frame_bytes)) return false;
  ++frames_sent_;
  note_sent({kind, frame_bytes, head, {}, payload});
  return true;
}

void TappedLane::note_copy(const Packet& packet) {
  ++frames_sent_;
  tap_.on_copied(*this, packet);
}

std::size_t TappedLane::try_stream(StreamId stream, Pieces pieces) {
  const HeapScope exempt(nullptr);
  const std::size_t taken = may_send(stream_data) ? inner_->try_stream(stream, pieces) : 0;
  if (taken != 0) note_sent({stream_data, taken, {}, stream});
  return taken;
}

ReadResult TappedLane::read(std::uint64_t address, std::span<const MutableBytes> into) {
  return open_ ? inner_->read(address, into) : ReadResult::revoked;
}

bool TappedLane::must_wait() const { return !tap_.deferred_.empty() || tap_.stopped(); }

void TappedLane::on_frame(ConstBytes frame) {
  if (frame.empty()) return sink().on_frame(frame);
  arrive({static_cast<PacketType>(frame.front()), frame.size(), frame});
}

void TappedLane::on_stream(StreamId stream, ConstBytes piece) {
  arrive({stream_data, piece.size(), piece, stream});
}

// While earlier pieces are deferred, the worker's landing buffer belongs to them.
ReceiveBuffer TappedLane::receive_buffer(StreamId stream) {
  return must_wait() ? ReceiveBuffer{} : sink().receive_buffer(stream);
}

template <class Call>
void TappedLane::report(Call call) {
  if (!must_wait()) return call_sink(call);
  tap_.defer(*this, [this, call] { call_sink(call); });
}

void TappedLane::on_writable() {
  report([this] { sink().on_writable(); });
}

void TappedLane::on_stalled(Duration silence) {
  report([this, silence] { sink().on_stalled(silence); });
}

void TappedLane::on_recovered() {
  report([this] { sink().on_recovered(); });
}

void TappedLane::on_failure(const Error& error) {
  has_failed_ = true;
  const auto fail = [this, error] {
    close();
    call_sink([&] { sink().on_failure(error); });
  };
  if (!must_wait()) return fail();
  tap_.defer(*this, fail);
}

void TappedLane::arrive(const Packet& packet) {
  if (must_wait()) return defer_packet(packet, &TappedLane::apply_receive_rules, false);
  apply_receive_rules(packet);
}

void TappedLane::apply_receive_rules(const Packet& packet) {
  tap_.apply_rules(When::before_receive, packet, *this);
  if (!open_) return;
  if (tap_.stopped()) return defer_packet(packet, &TappedLane::pass_to_worker, true);
  pass_to_worker(packet);
}

// `after_receive` rules run before the worker gets the packet, since it replies within that call.
void TappedLane::pass_to_worker(const Packet& packet) {
  if (!packet.stream) ++frames_received_;
  tap_.on_received(*this, packet);
  tap_.apply_rules(When::after_receive, packet, *this);
  inject(packet);
}

void TappedLane::inject(const Packet& packet) {
  const HeapScope charged(&tap_.heap_);
  if (packet.stream) return sink().on_stream(*packet.stream, packet.bytes);
  sink().on_frame(packet.bytes);
}

void TappedLane::defer_packet(const Packet& packet, void (TappedLane::*next)(const Packet&),
                              bool first) {
  tap_.defer(*this, [this, packet, next, copy = Bytes(packet.bytes.begin(), packet.bytes.end())] {
    (this->*next)({packet.kind, packet.size_bytes, copy, packet.stream});
  });
  auto& deferred = tap_.deferred_;
  if (first) deferred.splice(deferred.begin(), deferred, std::prev(deferred.end()));
}

}  // namespace keel::detail::sim
