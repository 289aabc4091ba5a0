// Reads prefaces, pairs sentinels with their lanes, and bounds what has done neither.
#include "transports/tcp/acceptor.hpp"

#include <algorithm>
#include <utility>

#include "base/error.hpp"
#include "base/log.hpp"

namespace keel::detail::tcp {
namespace {

// Whether the bytes that have come so far can begin a preface. The others keep their defaults.
bool is_plausible(const Preface& preface, std::size_t have_bytes) {
  if (preface.magic != preface_magic) return false;
  return have_bytes < offsetof(Preface, token) || preface.role == Role::lone_data ||
         preface.role == Role::data || preface.role == Role::sentinel;
}

}  // namespace

Acceptor::Pending::Pending(Acceptor& its_acceptor, Descriptor its_socket)
    : acceptor(its_acceptor),
      socket(std::move(its_socket)),
      peer(peer_address(socket)),
      deadline(after(Reactor::now(), acceptor.reactor_.config().handshake_timeout)) {}

void Acceptor::Pending::on_ready(std::uint32_t /*events*/) {
  // A sentinel has nothing to say after its preface, so this is its end.
  if (has_preface()) return acceptor.drop(*this);
  acceptor.examine(*this);
}

Acceptor::Acceptor(LaneCommons& commons, LaneAcceptor take_lane)
    : commons_(commons), reactor_(commons.reactor), take_lane_(std::move(take_lane)) {}

std::optional<Error> Acceptor::start(Binding binding) {
  number_ = binding.port();
  for (Descriptor& socket : binding.sockets) {
    listening_descriptors_.push_back(socket.get());
    ListeningSocket& listener = listeners_.emplace_back(
        reactor_, bytes_of(refusal), [this](Descriptor each) { on_connection(std::move(each)); });
    if (auto error = listener.start(std::move(socket))) return error;
  }
  return std::nullopt;
}

void Acceptor::close() {
  if (!std::exchange(is_open_, false)) return;
  collect_last_sentinels();
  for (ListeningSocket& listener : listeners_) listener.close();
  pending_.clear();
  unattached_.clear();
  deadline_.stop();
}

// The lanes that have been handed out keep the sentinels that have got as far as this host.
void Acceptor::collect_last_sentinels() {
  for (auto next = pending_.begin(); next != pending_.end() && !unattached_.empty();) {
    examine(*next++);
  }
  std::size_t accepts_left = reactor_.config().pending_connections;
  for (const int listener : listening_descriptors_) {
    for (; accepts_left != 0 && !unattached_.empty(); --accepts_left) {
      Descriptor socket = Descriptor::open(
          [&] { return accept4(listener, nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC); });
      if (!socket) break;
      Pending& pending = add_pending(std::move(socket));
      if (!examine(pending)) remove(pending);
    }
  }
}

Acceptor::Pending& Acceptor::add_pending(Descriptor socket) {
  Pending& pending = pending_.emplace_back(*this, std::move(socket));
  pending.position = std::prev(pending_.end());
  return pending;
}

void Acceptor::on_connection(Descriptor socket) {
  Pending& pending = add_pending(std::move(socket));
  if (examine(pending)) return;
  if (pending.watch.start<&Pending::on_ready>(reactor_, pending.socket.get(), EPOLLIN, pending)) {
    ++reactor_.counters().accepts_refused;
    return remove(pending);
  }
  if (!deadline_.running()) {
    deadline_.start<&Acceptor::on_deadline>(reactor_.timers(), pending.deadline, *this);
  }
  if (pending_.size() > reactor_.config().pending_connections) evict_oldest();
}

// Reads what has come. True if that settles the connection, and `pending` is gone.
bool Acceptor::examine(Pending& pending) {
  if (pending.has_preface()) return false;
  const MutableBytes rest = writable_bytes_of(pending.preface).subspan(pending.have_bytes);
  const auto count =
      retry_interrupted([&] { return recv(pending.socket.get(), rest.data(), rest.size(), 0); });
  if (count < 0 && errno == EAGAIN) return false;
  if (count > 0) pending.have_bytes += static_cast<std::size_t>(count);
  if (count <= 0 || !is_plausible(pending.preface, pending.have_bytes)) {
    drop(pending);
    return true;
  }
  if (!pending.has_preface()) return false;
  if (pending.preface.role == Role::sentinel) return pair_sentinel(pending);
  make_lane(pending);
  return true;
}

bool Acceptor::pair_sentinel(Pending& pending) {
  const auto found = std::ranges::find_if(unattached_, [&](const Sentinel& each) {
    return same_secret(each.token(), pending.preface.token);
  });
  if (found == unattached_.end()) return false;
  attach(*found, pending);
  return true;
}

void Acceptor::attach(Sentinel& sentinel, Pending& pending) {
  pending.watch.stop();
  if (auto error = sentinel.attach(std::move(pending.socket))) {
    log(reactor_.config().log_level, LogLevel::warning,
        fmt::format("a partition from {} may be noticed late: {}", to_string(pending.peer),
                    error->message));
  }
  remove(pending);
}

void Acceptor::make_lane(Pending& pending) {
  if (!is_open_) return remove(pending);
  const Preface preface = pending.preface;
  auto lane = std::make_unique<TcpLane>(commons_, pending.peer);
  pending.watch.stop();
  const auto error = lane->adopt(std::move(pending.socket));
  remove(pending);
  if (error) {
    ++reactor_.counters().accepts_refused;
    return;
  }
  if (preface.role == Role::data) {
    Sentinel& sentinel = lane->add_sentinel(preface.token);
    unattached_.push_back(sentinel);
    const auto early = std::ranges::find_if(pending_, [&](const Pending& each) {
      return each.has_preface() && same_secret(each.preface.token, preface.token);
    });
    if (early != pending_.end()) attach(sentinel, *early);
  }
  take_lane_(std::move(lane));
}

void Acceptor::evict_oldest() {
  // Its preface may have come while this worker was busy.
  if (!examine(pending_.front())) drop(pending_.front());
}

void Acceptor::drop(Pending& pending) {
  ++reactor_.counters().strangers_dropped;
  log(reactor_.config().log_level, LogLevel::debug,
      fmt::format("dropped a stranger at {} from port {}", to_string(pending.peer), number_));
  remove(pending);
}

void Acceptor::remove(Pending& pending) {
  pending_.erase(pending.position);
  if (pending_.empty()) deadline_.stop();
}

void Acceptor::on_deadline() {
  const TimePoint now = Reactor::now();
  while (!pending_.empty() && pending_.front().deadline <= now) evict_oldest();
  if (pending_.empty()) return;
  deadline_.start<&Acceptor::on_deadline>(reactor_.timers(), pending_.front().deadline, *this);
}

}  // namespace keel::detail::tcp
