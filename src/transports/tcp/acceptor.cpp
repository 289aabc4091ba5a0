// Reads prefaces, and bounds the connections that have sent none.
#include "transports/tcp/acceptor.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/error.hpp"
#include "base/log.hpp"
#include "transports/tcp/beacon.hpp"

namespace keel::detail::tcp {
namespace {

// A worker cannot evict another worker's pending connections. So it may keep a few even while
// others hold the process's whole share, or it would drop each client whose preface is late.
constexpr std::size_t least_pending_per_worker = 4;

// Whether the bytes received so far can begin a preface. Its later fields still hold defaults.
bool is_plausible(const Preface& preface, std::size_t have_bytes) {
  if (preface.magic != preface_magic) return false;
  return have_bytes < offsetof(Preface, features) || preface.role == Role::data ||
         preface.role == Role::version_1_data || preface.role == Role::version_1_extra;
}

// UCX's connection manager begins with a length of at most 2 KiB, in 8 bytes.
bool is_from_ucx(const Preface& preface, std::size_t have_bytes) {
  std::uint64_t length = 0;
  std::memcpy(&length, bytes_of(preface).data(), sizeof length);
  return have_bytes >= sizeof length && length != 0 && length <= 2048;
}

// A proxy makes a connection of its own, which has other ports than the connector's.
Proxy find_proxy(const Preface& preface, const Address& peer, std::uint16_t own_port) {
  if (preface.features != Preface::knows_heartbeats) return Proxy::version_1_peer;
  if (peer.port == 0) return Proxy::absent;  // it has been reset, and so has no peer
  const bool is_same = preface.source_port == peer.port && preface.target_port == own_port;
  return is_same ? Proxy::absent : Proxy::detected;
}

void warn_of_no_beacon(const Config& config, int code) noexcept {
  // If descriptors have run out, listening is about to fail with an error of its own.
  if (code == EMFILE || code == ENFILE) return;
  warn_once(config.log_level,
            system_error("a TCP port has no beacon, so clients will take it for unreachable while "
                         "its accept queue is full (raise net.core.somaxconn)",
                         code)
                .message);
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
}

Acceptor::Pending::~Pending() {
  unlist(*this);
  --acceptor.all_pending_.count;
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
    if (!beacon) warn_of_no_beacon(reactor_.config(), errno);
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
  if (pending.watch.start<&Pending::on_ready>(reactor_, pending.socket.get(), EPOLLIN, pending)) {
    refuse(pending.socket);
    return remove(pending);
  }
  if (!deadline_.running()) {
    deadline_.start<&Acceptor::on_deadline>(reactor_.timers(), pending.deadline, *this);
  }
  while (has_too_many_pending()) evict_oldest();
}

// Reads more of the preface. True if `pending` has been accepted or dropped, and so destroyed.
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
      lane->adopt(std::move(pending.socket), find_proxy(pending.preface, pending.peer, number_));
  remove(pending);
  if (error) {
    ++reactor_.counters().accepts_refused;
    return;
  }
  take_lane_(std::move(lane));
}

bool Acceptor::has_too_many_pending() const {
  if (all_pending_.count > reactor_.config().pending_connections) return true;
  return all_pending_.count > least_pending_per_worker &&
         PendingSlot::in_process(PendingStage::tcp_preface) > pending_descriptor_share();
}

// Evicts the oldest pending connection of any of this worker's ports. False if there is none.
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
  if (is_from_ucx(pending.preface, pending.have_bytes)) {
    warn_once(reactor_.config().log_level,
              "dropped a client that seems to run UCX itself, which cannot talk to Keel; start it "
              "with keel-run too");
  }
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
