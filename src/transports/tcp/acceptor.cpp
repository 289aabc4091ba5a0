// Reads prefaces, and bounds the connections that have sent none.
#include "transports/tcp/acceptor.hpp"

#include <algorithm>
#include <atomic>
#include <utility>

#include "base/error.hpp"
#include "base/log.hpp"
#include "transports/pending_limit.hpp"
#include "transports/tcp/beacon.hpp"

namespace keel::detail::tcp {
namespace {

// A worker cannot close another's connections. So it may keep a few even while the others hold the
// process's whole share, or else it would drop each client whose preface is a moment late.
constexpr std::size_t least_pending_per_worker = 4;

// The pending connections of all workers. A child of `fork` has closed its parent's. The count
// orders nothing, so all access is relaxed.
std::atomic<std::ptrdiff_t>& pending_in_process() {
  static std::atomic<std::ptrdiff_t> count{0};
  static std::atomic<std::uint32_t> counted_since_fork{0};
  const std::uint32_t forks = fork_count.load(std::memory_order_relaxed);
  if (counted_since_fork.exchange(forks, std::memory_order_relaxed) != forks) {
    count.store(0, std::memory_order_relaxed);
  }
  return count;
}

// Whether the bytes that have come so far can begin a preface. The others keep their defaults.
bool is_plausible(const Preface& preface, std::size_t have_bytes) {
  if (preface.magic != preface_magic) return false;
  return have_bytes < offsetof(Preface, features) || preface.role == Role::data ||
         preface.role == Role::version_1_data || preface.role == Role::version_1_extra;
}

// A proxy makes a connection of its own, which has other ports than the dialer's.
Relay find_relay(const Preface& preface, const Address& peer, std::uint16_t own_port) {
  if (preface.features != Preface::knows_heartbeats) return Relay::irrelevant;
  const bool is_same = preface.source_port == peer.port && preface.target_port == own_port;
  return is_same ? Relay::none : Relay::possible;
}

}  // namespace

Acceptor::Listener::Listener(Acceptor& acceptor, const Address& its_address)
    : address(its_address),
      socket(
          acceptor.reactor_, bytes_of(refusal),
          [&acceptor](Descriptor each) { acceptor.on_connection(std::move(each)); },
          [&acceptor] { return acceptor.evict_oldest(); }) {}

Acceptor::Pending::Pending(Acceptor& its_acceptor, Descriptor&& its_socket) noexcept
    : acceptor(its_acceptor),
      socket(std::move(its_socket)),
      peer(peer_address(socket)),
      deadline(after(Reactor::now(), acceptor.reactor_.config().handshake_timeout)) {
  acceptor.all_pending_.list.push_back(*this);
  ++acceptor.all_pending_.count;
  pending_in_process().fetch_add(1, std::memory_order_relaxed);
}

Acceptor::Pending::~Pending() {
  unlist(*this);
  --acceptor.all_pending_.count;
  if (forks != fork_count.load(std::memory_order_relaxed)) return;
  pending_in_process().fetch_sub(1, std::memory_order_relaxed);
}

Acceptor::Acceptor(LaneCommons& commons, AllPending& all_pending, LaneAcceptor take_lane)
    : commons_(commons),
      reactor_(commons.reactor),
      all_pending_(all_pending),
      take_lane_(std::move(take_lane)) {}

std::optional<Error> Acceptor::add(Binding binding) {
  number_ = binding.port();
  std::list<Listener> added;
  for (std::size_t index = 0; index < binding.sockets.size(); ++index) {
    Descriptor& socket = binding.sockets[index];
    Descriptor beacon = open_beacon(socket);
    Listener& listener = added.emplace_back(*this, binding.addresses[index]);
    if (auto error = listener.socket.start(std::move(socket), std::move(beacon))) return error;
  }
  listeners_.splice(listeners_.end(), added);
  return std::nullopt;
}

void Acceptor::keep_only(std::span<const Address> addresses) {
  listeners_.remove_if([&](const Listener& listener) {
    return std::ranges::none_of(
        addresses, [&](const Address& each) { return each.same_ip(listener.address); });
  });
}

std::vector<Address> Acceptor::addresses() const {
  std::vector<Address> bound;
  for (const Listener& listener : listeners_) bound.push_back(listener.address);
  return bound;
}

void Acceptor::close() {
  for (Listener& listener : listeners_) listener.socket.close();
  pending_.clear();
  deadline_.stop();
}

void Acceptor::on_connection(Descriptor socket) {
  if (!try_allocating([&] { pending_.emplace_back(*this, std::move(socket)); })) {
    return refuse(socket);
  }
  Pending& pending = pending_.back();
  pending.position = std::prev(pending_.end());
  if (examine(pending)) return;
  if (!try_allocating([&] {
        std::ignore = pending.watch.start<&Pending::on_ready>(reactor_, pending.socket.get(),
                                                              EPOLLIN, pending);
      }) ||
      !pending.watch.active()) {
    refuse(pending.socket);
    return remove(pending);
  }
  if (!deadline_.running()) {
    deadline_.start<&Acceptor::on_deadline>(reactor_.timers(), pending.deadline, *this);
  }
  while (is_crowded()) evict_oldest();
}

// Reads what has come. True if that settles the connection, and `pending` is gone.
bool Acceptor::examine(Pending& pending) {
  const MutableBytes rest = writable_bytes_of(pending.preface).subspan(pending.have_bytes);
  const auto count =
      retry_interrupted([&] { return recv(pending.socket.get(), rest.data(), rest.size(), 0); });
  if (count < 0 && errno == EAGAIN) return false;
  if (count > 0) pending.have_bytes += static_cast<std::size_t>(count);
  if (count <= 0 || !is_plausible(pending.preface, pending.have_bytes)) {
    drop(pending);
  } else if (pending.have_bytes < sizeof pending.preface) {
    return false;
  } else if (pending.preface.role == Role::version_1_extra) {
    remove(pending);
  } else {
    make_lane(pending);
  }
  return true;
}

void Acceptor::make_lane(Pending& pending) {
  pending.watch.stop();
  std::unique_ptr<TcpLane> lane;
  if (!try_allocating([&] { lane = std::make_unique<TcpLane>(commons_, pending.peer); })) {
    refuse(pending.socket);
    return remove(pending);
  }
  const auto error =
      lane->adopt(std::move(pending.socket), find_relay(pending.preface, pending.peer, number_));
  remove(pending);
  if (error) {
    ++reactor_.counters().accepts_refused;
    return;
  }
  take_lane_(std::move(lane));
}

bool Acceptor::is_crowded() const {
  if (all_pending_.count > reactor_.config().pending_connections) return true;
  return all_pending_.count > least_pending_per_worker &&
         std::cmp_greater(pending_in_process().load(std::memory_order_relaxed),
                          pending_descriptor_share());
}

// Of any port of this worker. False if there is none.
bool Acceptor::evict_oldest() {
  if (all_pending_.list.empty()) return false;
  Pending& oldest = all_pending_.list.front();
  oldest.acceptor.evict(oldest);
  return true;
}

void Acceptor::evict(Pending& pending) {
  // Its preface may have come while this worker was busy.
  if (!examine(pending)) drop(pending);
}

void Acceptor::refuse(const Descriptor& socket) {
  ++reactor_.counters().accepts_refused;
  send(socket.get(), &refusal, sizeof refusal, MSG_NOSIGNAL);
  discard_input(socket);
}

void Acceptor::drop(Pending& pending) {
  ++reactor_.counters().strangers_dropped;
  std::ignore = try_allocating([&] {
    log(reactor_.config().log_level, LogLevel::debug,
        fmt::format("dropped a stranger at {} from port {}", pending.peer, number_));
  });
  remove(pending);
}

void Acceptor::remove(Pending& pending) {
  pending_.erase(pending.position);
  if (pending_.empty()) deadline_.stop();
}

void Acceptor::on_deadline() {
  const TimePoint now = Reactor::now();
  while (!pending_.empty() && pending_.front().deadline <= now) evict(pending_.front());
  if (pending_.empty()) return;
  deadline_.start<&Acceptor::on_deadline>(reactor_.timers(), pending_.front().deadline, *this);
}

}  // namespace keel::detail::tcp
