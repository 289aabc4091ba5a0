// The life of a TCP lane. Every failure of an open lane surfaces as the end of its input, so that
// all that arrived before it is delivered first.
#include "transports/tcp/lane.hpp"

#include <poll.h>

#include <tuple>
#include <utility>

#include "base/error.hpp"
#include "transports/tcp/sockets.hpp"

namespace keel::detail::tcp {
namespace {

// Each hot lane adds a system call to every turn.
constexpr std::size_t max_hot_lanes = 4;
constexpr std::uint32_t empty_turns_to_cool = 2048;
// Has the reactor look at the other sockets after every 32 reads.
constexpr std::uint32_t turns_per_read = 128;
// Outside the epoll set each arrival is cheaper, but leaving and coming back cost two system calls.
constexpr std::uint8_t reads_to_leave_epoll = 16;

Error refused_by(const Address& peer) {
  return make_error(Status::limit_reached,
                    "{} refused the connection: it is out of descriptors (raise its "
                    "RLIMIT_NOFILE with ulimit -n)",
                    to_string(peer));
}

Error silence_of(const Address& peer, const Config& config) {
  return make_error(
      Status::peer_failed,
      "{} has gone silent: its host is down or cut off (the setting peer_timeout is {:g} s)",
      to_string(peer), std::chrono::duration<double>(config.peer_timeout).count());
}

}  // namespace

TcpLane::TcpLane(LaneCommons& commons, const Address& peer)
    : commons_(commons), reader_(commons.read_space), writer_(commons.write_space), peer_(peer) {}

std::optional<Error> TcpLane::dial(bool with_sentinel) {
  connector_ = std::make_unique<Connector>(
      commons_.reactor, peer_,
      [this](Result<Connections> connections) { on_connected(std::move(connections)); });
  return connector_->start(with_sentinel);
}

void TcpLane::on_connected(Result<Connections> connections) {
  connector_.reset();
  if (!connections) return fail(connections.error());
  auto error = adopt(std::move(connections->data));
  if (!error && connections->sentinel) {
    error = add_sentinel({}).attach(std::move(connections->sentinel));
  }
  if (error) return fail(*error);
  sink().on_writable();
}

std::optional<Error> TcpLane::adopt(Descriptor socket) {
  socket_ = std::move(socket);
  set_up_data_socket(socket_, peer_, commons_.reactor.config().peer_timeout);
  writer_.open(socket_.get());
  state_ = State::open;
  return watch_.start<&TcpLane::on_ready>(commons_.reactor, socket_.get(), EPOLLIN, *this);
}

Sentinel& TcpLane::add_sentinel(const Token& token) {
  sentinel_ = std::make_unique<Sentinel>(commons_.reactor, token,
                                         [this](Sentinel::Alarm alarm) { on_alarm(alarm); });
  return *sentinel_;
}

void TcpLane::set_sink(LaneSink& sink) {
  Lane::set_sink(sink);
  if (state_ != State::closed) reader_.set_sink(&sink);
}

std::size_t TcpLane::eager_limit_bytes() const {
  return commons_.reactor.config().tcp_eager_limit_bytes;
}

bool TcpLane::try_send(ConstBytes head, Pieces payload, std::size_t frame_bytes) {
  if (state_ != State::open) return false;
  const bool taken = writer_.send(head, payload, frame_bytes);
  note_write(taken);
  return taken;
}

std::size_t TcpLane::try_stream(StreamId stream, Pieces pieces) {
  if (state_ != State::open) return 0;
  const std::size_t taken_bytes = writer_.stream(stream, pieces);
  note_write(taken_bytes != 0);
  return taken_bytes;
}

void TcpLane::note_write(bool taken) {
  if (!taken) wait_for_room();
  heat();  // an answer is likely
  // Hot or not, the lane needs the next turn, to flush and to end the burst.
  if (!is_active()) commons_.reactor.activate(*this);
}

bool TcpLane::is_peer_there() {
  pollfd hang_up{socket_.get(), POLLRDHUP, 0};
  return state_ == State::open && ::poll(&hang_up, 1, 0) != 1;
}

void TcpLane::close() {
  if (std::exchange(state_, State::closed) == State::closed) return;
  reader_.set_sink(nullptr);
  cool();
  watch_.stop();
  writer_.close();
  if (socket_) discard_input(socket_);
  socket_.reset();
  connector_.reset();
  sentinel_.reset();
}

std::size_t TcpLane::poll() {
  end_turn();
  if (hot_turns_left_ == 0) {
    commons_.reactor.deactivate(*this);
    return 0;
  }
  commons_.reactor.spend(turns_per_read);
  if (receive()) {
    if (!waits_for_room_ && ++hot_reads_ == reads_to_leave_epoll) watch_.stop();
    return 1;
  }
  if (hot_turns_left_ == 1) return rest() ? 0 : 1;
  --hot_turns_left_;
  return 0;
}

bool TcpLane::arm() {
  end_turn();
  return rest();
}

void TcpLane::on_ready(std::uint32_t events) {
  if ((events & ~EPOLLOUT) != 0) std::ignore = receive();
  if ((events & EPOLLOUT) != 0 && state_ == State::open) on_room();
}

void TcpLane::on_room() {
  if (!writer_.flush()) return;
  waits_for_room_ = false;
  sink().on_writable();
  update_watch();  // only now, since the sink often fills the socket again
}

void TcpLane::on_alarm(Sentinel::Alarm alarm) {
  condemn(alarm == Sentinel::Alarm::refused ? refused_by(peer_)
                                            : silence_of(peer_, commons_.reactor.config()));
}

// True if anything happened.
bool TcpLane::receive() {
  const ReadStatus status = reader_.read(socket_.get());
  if (status == ReadStatus::idle) return false;
  if (state_ != State::open) return true;
  if (status == ReadStatus::progressed) {
    heat();
    end_turn();  // the sink's answers go out together, and now
  } else {
    fail(explain(status));
  }
  return true;
}

void TcpLane::end_turn() {
  writer_.end_burst();
  if (!waits_for_room_ && !writer_.flush()) wait_for_room();
}

void TcpLane::wait_for_room() {
  waits_for_room_ = true;
  update_watch();
}

void TcpLane::update_watch() {
  if (state_ != State::open) return;
  const std::uint32_t events = waits_for_room_ ? EPOLLIN | EPOLLOUT : EPOLLIN;
  if (watch_.active()) return watch_.change(events);
  hot_reads_ = 0;
  auto error = watch_.start<&TcpLane::on_ready>(commons_.reactor, socket_.get(), events, *this);
  if (error) condemn(std::move(*error));
}

void TcpLane::heat() {
  if (hot_turns_left_ == 0) {
    if (commons_.hot_lanes == max_hot_lanes) return;
    ++commons_.hot_lanes;
    commons_.reactor.activate(*this);
  }
  hot_turns_left_ = empty_turns_to_cool;
}

void TcpLane::cool() {
  if (std::exchange(hot_turns_left_, 0) != 0) --commons_.hot_lanes;
  hot_reads_ = 0;
  commons_.reactor.deactivate(*this);
}

// Leaves the lane to epoll. False if that has no room for it: it then stays hot until it fails.
bool TcpLane::rest() {
  update_watch();
  if (watch_.active()) cool();
  return watch_.active();
}

void TcpLane::condemn(Error error) {
  if (!verdict_) verdict_ = std::make_unique<Error>(std::move(error));
  shutdown(socket_.get(), SHUT_RDWR);
}

Error TcpLane::explain(ReadStatus status) {
  if (status == ReadStatus::malformed) {
    return make_error(Status::protocol_error,
                      "{} sent a frame of kind {} and {} bytes, which Keel never does; check that "
                      "it is a Keel worker or listener",
                      remote(), static_cast<std::uint32_t>(reader_.prefix().kind),
                      reader_.prefix().size_bytes);
  }
  if (status == ReadStatus::refused) return refused_by(peer_);
  if (verdict_) return *verdict_;
  const int code = reader_.error_code() != 0 ? reader_.error_code() : writer_.error_code();
  if (code == ETIMEDOUT) return silence_of(peer_, commons_.reactor.config());
  if (code == 0) return make_error(Status::peer_failed, "{} closed the connection", remote());
  return system_error("lost the connection to " + remote(), code, Status::peer_failed);
}

void TcpLane::fail(const Error& error) {
  close();
  sink().on_failure(error);
}

}  // namespace keel::detail::tcp
