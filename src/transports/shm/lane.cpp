// How a shared-memory lane opens, loses its peer and closes.
#include "transports/shm/lane.hpp"

#include <unistd.h>

#include <utility>

#include "base/error.hpp"
#include "transports/shm/barrier.hpp"
#include "transports/shm/peer.hpp"

namespace keel::detail::shm {
namespace {

constinit const SharedWord always_closed{1};

}  // namespace

ShmLane::ShmLane(Interface& iface)
    : iface_(iface), doorbell_(iface.doorbells, iface.reactor.timers(), socket_) {}

void ShmLane::dial(const SocketName& name) {
  remote_ = name.text();
  connector_ = std::make_unique<Connector>(iface_, name, [this](Result<Connection> connection) {
    if (connection) {
      open(std::move(connection).value());
      // Send the first frame now, since the next `progress` may be far off.
      if (!is_opening_early_) poll();
      return;
    }
    Error error = without_text(connection.status());
    (void)try_allocating([&] { error = connection.error(); });
    end(State::failing,
        make_error(error.status, "cannot share memory with {}: {}", remote_, error.message));
  });
  connector_->start();
}

void ShmLane::open(Connection connection) {
  Reactor& reactor = iface_.reactor;
  peer_process_ = connection.pid;
  socket_ = std::move(connection.socket);
  segment_ = std::move(connection.segment);
  producer_ = Producer(segment_.outgoing);
  consumer_ = Consumer(segment_.incoming);
  segment_.outgoing.close_extension();
  consumer_.close_extension();
  quiescer_.attach(segment_.incoming.control(), connection.pid, iface_.reactor.config().log_level);
  const Ring& connectors = segment_.side == Side::connector ? segment_.outgoing : segment_.incoming;
  fastbox_ = Fastbox(connectors.control().fastbox, segment_.side);
  doorbell_.attach(segment_.outgoing.control(), segment_.incoming.control());
  if (reactor.config().shm_cross_memory != CrossMemory::never) {
    reader_ = CmaReader(connection.pid, segment_.incoming.control());
  }
  state_ = State::open;
  owes_writable_ = true;
  reactor.activate(*this);
  if (!try_allocating([this] { watch_peer(); })) end(State::failing, out_of_memory());
  const std::lock_guard lock(iface_.quiescers_mutex);
  iface_.quiescers.push_back(quiescer_);
}

bool ShmLane::open_early() {
  if (state_ == State::dialing) {
    is_opening_early_ = true;
    connector_->hasten();
    is_opening_early_ = false;
  }
  return is_peer_there();
}

// The word orders nothing but itself.
bool ShmLane::claim_early(std::uint32_t index) {
  std::uint64_t expected = index;
  return segment_.side == Side::acceptor &&
         segment_.incoming.control().early.compare_exchange_strong(expected, expected + 1,
                                                                   std::memory_order_relaxed);
}

std::uint32_t ShmLane::revoke_early() {
  return static_cast<std::uint32_t>(
      segment_.outgoing.control().early.exchange(early_revoked, std::memory_order_relaxed));
}

bool ShmLane::is_early_revoked() const {
  return segment_.side == Side::acceptor &&
         segment_.incoming.control().early.load(std::memory_order_relaxed) == early_revoked;
}

void ShmLane::watch_peer() {
  Reactor& reactor = iface_.reactor;
  remote_ = peer_process_ == 0 ? "a process in another PID namespace"
                               : fmt::format("process {}", peer_process_);
  ExitSignal exit = exit_signal(socket_, peer_process_);
  exit_descriptor_ = std::move(exit.descriptor);
  auto error = socket_watch_.start<&ShmLane::on_socket>(reactor, socket_.get(), EPOLLIN, *this);
  if (!error && exit_descriptor_) {
    error = exit_watch_.start<&ShmLane::on_exit>(reactor, exit_descriptor_.get(), EPOLLIN, *this);
  }
  if (error) return end(State::failing, std::move(*error));
  if (exit.has_exited) lose_peer();
}

void ShmLane::on_socket(std::uint32_t /*events*/) {
  const ReceivedNotices notices = receive_notices(socket_);
  if (notices.refusal) {
    end(State::failing,
        segment_.peer_has_joined()
            ? make_error(Status::protocol_error, "{} sent other bytes than a doorbell", remote_)
            : explain_refusal(*notices.refusal, remote_));
  } else if (notices.hung_up) {
    lose_peer();
  }
  iface_.reactor.activate(*this);
  poll();
}

void ShmLane::on_exit(std::uint32_t /*events*/) {
  lose_peer();
  poll();
}

void ShmLane::lose_peer() {
  if (state_ != State::open) return;
  if (!segment_.peer_has_joined()) {
    return end(State::failing,
               make_error(Status::unreachable, "{} went away before it accepted", remote_));
  }
  // Pairs with the store in `close`, which follows the peer's last record.
  const bool has_closed = segment_.incoming.control().closed.load(std::memory_order_acquire) != 0;
  end(State::draining, make_error(Status::peer_failed, "{} {}", remote_,
                                  has_closed ? "closed the connection" : "exited or was killed"));
}

void ShmLane::end(State state, Error error) {
  state_ = state;
  error_ = std::move(error);
  gate_.closed = &always_closed;
  producer_.forget_room();
  socket_watch_.stop();
  exit_watch_.stop();
  iface_.reactor.activate(*this);
}

template <class Read>
ReadResult ShmLane::read_if_open(Read read_by_cma) {
  if (state_ == State::dialing) return ReadResult::refused;
  if (state_ != State::open) return ReadResult::revoked;
  const ReadResult result = read_by_cma();
  if (result == ReadResult::done) return result;
  if (result == ReadResult::refused && !peer_is_gone(socket_, exit_descriptor_)) return result;
  lose_peer();
  return ReadResult::revoked;
}

ReadResult ShmLane::read(std::uint64_t address, std::span<const MutableBytes> into) {
  return read_if_open([&] { return reader_.read(address, into); });
}

ReadResult ShmLane::gather(std::span<const std::uint64_t> addresses,
                           std::span<const MutableBytes> into) {
  return read_if_open([&] { return reader_.gather(addresses, into); });
}

bool ShmLane::was_peer_there() {
  if (state_ != State::open) return false;
  if (segment_.incoming.control().closed.load(std::memory_order_relaxed) == 0) return true;
  lose_peer();
  return false;
}

bool ShmLane::is_peer_there() {
  if (!was_peer_there()) return false;
  const std::int64_t tick = Reactor::coarse_tick();
  if (std::exchange(last_seen_tick_, tick) != tick && peer_is_gone(socket_, exit_descriptor_))
    lose_peer();
  return state_ == State::open;
}

const StoreGate* ShmLane::store_gate() {
  if (state_ != State::open) return nullptr;
  Control& own = segment_.outgoing.control();
  const Control& peer = segment_.incoming.control();
  own.stores.store(1, std::memory_order_relaxed);
  // Pairs with the fences in `StoreQuiescer`: the peer sees the flag, or this side what it revoked.
  full_fence();
  const std::uint64_t common = own.capabilities.load(std::memory_order_relaxed) &
                               peer.capabilities.load(std::memory_order_relaxed);
  gate_ = {&peer.closed, &own.step, (common & uses_membarrier) == 0, peer_process_ == getpid()};
  return &gate_;
}

// The lane stays in the list until its peer's stores have ended, for a `deregister` on another
// thread.
void ShmLane::close_gate() noexcept {
  segment_.outgoing.control().closed.store(1, std::memory_order_seq_cst);
  full_fence();  // pairs with the fence in `CmaReader::read_once`
  const std::lock_guard lock(iface_.quiescers_mutex);
  quiescer_.quiesce();
  unlist<StoreQuiescer>(quiescer_);
}

void ShmLane::close() {
  if (std::exchange(state_, State::closed) == State::closed) return;
  gate_.closed = &always_closed;
  connector_.reset();
  producer_.forget_room();
  tx_extension_.drop();
  rx_extension_.drop();
  tick_.stop();
  doorbell_.detach();
  iface_.reactor.deactivate(*this);
  socket_watch_.stop();
  exit_watch_.stop();
  // A forked child has neither the memory nor the socket, and must not end its parent's lane.
  if (segment_.mapping.is_mapped()) {
    close_gate();
    shutdown(socket_.get(), SHUT_RDWR);  // a child that has yet to exec holds the socket too
  }
  socket_.reset();
  exit_descriptor_.reset();
}

}  // namespace keel::detail::shm
