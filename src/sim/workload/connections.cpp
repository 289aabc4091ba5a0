// The workload that makes and ends connections, in every way that the API offers.
#include <set>

#include "sim/workload/run.hpp"

namespace keel::detail::sim {
namespace {

constexpr std::string_view listener_port = ":7000";
constexpr std::string_view key = "open sesame";
constexpr std::array<std::byte, 1> bad_greeting{std::byte{1}};
// A deferred listener rejects this one later, with a reason.
constexpr std::array<std::byte, 2> doubtful_greeting{};
constexpr std::string_view reason = "on second thoughts";

Bytes reply_to(HostId client) { return Bytes(1 + client, std::byte{42}); }

class ConnectionWorkload final : public Workload {
 public:
  using Workload::Workload;

  std::vector<Action> actions() override {
    return {
        {3, [this](Actor& actor) { connect_by_address(actor, pick_actor(actor)); }},
        {1, [this](Actor& actor) { connect_both_ways(actor); }, false},
        {2, [this](Actor& actor) { connect_to_listener(actor, pick_actor(actor).host()); }},
        {run_.plan().few_connections ? 2U : 0U, [this](Actor& actor) { crowd_listener(actor); }},
        {2, [this](Actor& actor) { insert(actor, pick_actor(actor)); }},
        {1, [this](Actor& actor) { reinsert(actor); }},
        {1, [this](Actor& actor) { await_connection(actor); }},
        {1, [this](Actor& actor) { reopen_listener(actor); }},
        {3, [this](Actor& actor) { close_any(actor, false); }},
        {1, [this](Actor& actor) { close_any(actor, true); }},
        {1, [this](Actor& actor) { close_at_close_ack(actor); }},
        {1, [this](Actor& actor) { reconnect(actor); }, false}};
  }

  void set_up(Actor& actor) override {
    actor.worker().on_disconnect(
        [this, &actor](const EndpointInfo& info) { on_disconnect(actor, info); });
    listen(actor);
  }

  void begin() override {
    for (HostId host = 0; host < run_.plan().hosts; ++host) {
      Actor& actor = run_.actor_on(host);
      if (!actor.alive() || (host != 0 && run_.random().chance(0.4))) continue;
      Actor& other = pick_actor(actor);
      run_.random().chance(0.7) ? connect_by_address(actor, other)
                                : connect_to_listener(actor, other.host());
    }
  }

  void release(Actor& actor) override {
    for (const PeerEntry& entry : actor.peers) {
      TargetRef{entry.peer, nullptr, entry.actor}.resolve(actor);
    }
    for (auto& [endpoint, ep] : actor.endpoints) {
      if (ep.needs_close && !ep.close_asked()) close(actor, {endpoint, &ep}, {});
    }
  }

  void verify() override {
    for (const auto& [ep, error, when] : std::exchange(disconnects_, {})) {
      const auto remote = ep->known_remote_host();
      run_.expect(run_.allowed().allows(ep->owner->host(), remote, error.status, when),
                  "nothing explains why the endpoint of {} to {} ended with {}: {}",
                  ep->owner->name(), host_name(ep->remote_host), to_string(error.status),
                  error.message);
      // A listener that has been closed rejects with no reason, and a text needs memory.
      run_.expect(error.status != Status::rejected || !awaiting_reason_.contains(ep) ||
                      was_reopened_.at(ep->remote_host) || run_.plan().short_of_memory ||
                      error.message.ends_with(reason),
                  "{} was rejected without the listener's reason: {}", ep->owner->name(),
                  error.message);
    }
  }

 private:
  struct Disconnect {
    const EndpointRecord* ep;
    Error error;
    TimePoint when;
  };

  // Usually the newest actor of another host, and rarely this actor or a dead one.
  Actor& pick_actor(const Actor& actor) {
    return run_.random().chance(0.1) ? run_.random().pick(run_.actors()) : run_.pick_other(actor);
  }

  // A connect that times out aborts an endpoint that the remote side may be connecting too.
  Deadline pick_connect_deadline(const Actor& actor, HostId remote) {
    const Deadline deadline = run_.random().chance(0.3) ? run_.pick_deadline() : Deadline{};
    if (deadline.at != never) run_.allowed().aborted(actor.host(), remote, deadline.at);
    return deadline;
  }

  EndpointRecord* adopt(Actor& actor, const Result<Endpoint>& endpoint, HostId remote) {
    run_.count_operation();
    run_.note(actor, "connect", host_name(remote));
    if (!endpoint) {
      if (actor.alive()) run_.fail("connect failed at once: " + endpoint.error().message);
      return nullptr;
    }
    EndpointRecord& ep = actor.ep(endpoint.value(), remote);
    ep.needs_close = ep.is_held = true;
    const bool is_usable = ep.remote_host == remote && !ep.close_asked();
    run_.expect(is_usable, "connect gave an endpoint that is taken");
    return &ep;
  }

  void connect_by_address(Actor& actor, Actor& other) {
    if (!other.alive()) run_.allowed().broken(actor.host(), other.host());
    const ConnectOptions options{.deadline = pick_connect_deadline(actor, other.host())};
    const auto endpoint =
        actor.call([&](Worker& worker) { return worker.connect(other.address, options); });
    if (EndpointRecord* ep = adopt(actor, endpoint, other.host())) ep->remote_actor = &other;
  }

  void connect_both_ways(Actor& actor) {
    Actor& other = pick_actor(actor);
    connect_by_address(actor, other);
    if (other.can_run()) connect_by_address(other, actor);
  }

  void connect_to_listener(Actor& actor, HostId remote) {
    ConnectOptions options{.deadline = pick_connect_deadline(actor, remote)};
    if (demands_key(remote)) options.key = key;
    const bool awaits_reason = is_deferred(remote) && run_.random().chance(0.1);
    if (awaits_reason) {
      options.greeting = doubtful_greeting;
    } else if (run_.random().chance(0.1)) {
      options.greeting = bad_greeting;
      if (run_.random().chance(0.5)) options.key = "a wrong key";
    }
    if (!options.greeting.empty()) run_.allowed().allow(actor.host(), remote, {Status::rejected});
    has_dialled_listener_.at(remote).at(actor.host()) = true;
    const std::string host_port = host_name(remote).append(listener_port);
    const auto endpoint =
        actor.call([&](Worker& worker) { return worker.connect(host_port, options); });
    EndpointRecord* ep = adopt(actor, endpoint, remote);
    if (ep == nullptr) return;
    ep->is_to_listener = ep->is_client = true;
    if (awaits_reason) awaiting_reason_.insert(ep);
  }

  // More clients than `pending_connections` seldom come at once by chance.
  void crowd_listener(Actor& actor) {
    Actor& server = run_.pick_other(actor);
    connect_by_address(actor, server);
    for (int count = 0; count < 3; ++count) connect_to_listener(actor, server.host());
  }

  [[nodiscard]] bool is_deferred(HostId host) const { return run_.plan().defers && host != 2; }
  static bool demands_key(HostId host) { return host % 2 == 1; }

  void listen(Actor& actor) {
    AcceptHandler handler;
    if (is_deferred(actor.host())) {
      handler = [this, &actor](const Applicant& applicant) { return defer(actor, applicant); };
    } else if (run_.random().chance(0.7)) {
      handler = [this, &actor](const Applicant& applicant) { return accept(actor, applicant); };
    }
    const ListenOptions options{.key = demands_key(actor.host()) ? key : "",
                                .deferred = is_deferred(actor.host())};
    const auto listener =
        actor.call([&](Worker& worker) { return worker.listen(listener_port, handler, options); });
    if (!listener) return run_.fail("listen failed: " + listener.error().message);
    listeners_.at(actor.host()) = listener.value();
  }

  bool accept(Actor& actor, const Applicant& applicant) {
    const HeapScope exempt(nullptr);
    if (!applicant.greeting.empty()) return false;
    EndpointRecord& ep = actor.ep(applicant.endpoint, host_in(applicant.remote));
    ep.is_to_listener = true;
    ep.needs_close = true;
    run_.react(actor);
    if (ep.close_asked()) run_.allowed().allow(ep.remote_host, actor.host(), {Status::rejected});
    return true;
  }

  bool defer(Actor& actor, const Applicant& applicant) {
    const HeapScope exempt(nullptr);
    if (applicant.greeting.size() == bad_greeting.size()) return false;
    const HostId client = host_in(applicant.remote).value_or(0);
    const auto answer = [this, &actor, client, request = applicant.request,
                         is_welcome = applicant.greeting.empty()] {
      if (actor.alive()) is_welcome ? admit(actor, request, client) : reject(actor, request);
    };
    if (run_.random().chance(0.3)) return answer(), true;
    const Duration delay = run_.pick_delay();
    // No worker answers the client's pings meanwhile.
    if (run_.plan().progress_timeout && delay > std::chrono::milliseconds(10))
      run_.allowed().broken(actor.host(), client);
    run_.simulation().network().schedule(run_.now() + delay, answer);
    return true;
  }

  // A call that runs out of memory may have used the request up, so a repeat may find none.
  void admit(Actor& actor, ConnectionRequest request, HostId client) {
    run_.count_operation();
    run_.note(actor, "accept", host_name(client));
    const Bytes reply = reply_to(client);
    const std::uint64_t failures = actor.failed_allocations();
    const auto endpoint = actor.call([&](Worker& worker) { return worker.accept(request, reply); });
    run_.expect(endpoint || actor.failed_allocations() != failures || !actor.alive(),
                "{} could not accept a client", actor.name());
    run_.expect(actor.worker().reject(request) == Status::invalid_argument,
                "{} could answer a client twice", actor.name());
    if (!endpoint) return;
    EndpointRecord& ep = actor.ep(endpoint.value(), client);
    ep.is_to_listener = true;
    ep.needs_close = true;
    run_.react(actor);
  }

  void reject(Actor& actor, ConnectionRequest request) {
    run_.count_operation();
    run_.note(actor, "reject");
    const std::uint64_t failures = actor.failed_allocations();
    const Status status =
        actor.call([&](Worker& worker) { return worker.reject(request, reason); });
    run_.expect(status == Status::ok || actor.failed_allocations() != failures || !actor.alive(),
                "{} could not reject a client", actor.name());
  }

  void check_reply(const EndpointRecord& ep) {
    const Result<EndpointInfo> info = ep.owner->worker().info(ep.endpoint);
    if (!info) return;
    // A client that closes before it has connected just hangs up, though it may have been admitted.
    if (info->state == EndpointState::connecting && is_deferred(ep.remote_host))
      run_.allowed().allow(ep.remote_host, ep.owner->host(), {Status::peer_failed});
    if (info->state != EndpointState::open) return;
    run_.expect(info->reply == (is_deferred(ep.remote_host) ? reply_to(ep.owner->host()) : Bytes()),
                "{} has got the wrong reply from a listener", ep.owner->name());
    run_.expect(!awaiting_reason_.contains(&ep), "{} was rejected, and has connected",
                ep.owner->name());
  }

  void reopen_listener(Actor& actor) {
    if (!run_.random().chance(0.2)) return;
    was_reopened_.at(actor.host()) = true;
    run_.allowed().allow({}, actor.host(), {Status::unreachable, Status::rejected});
    // A client whose ACCEPT a reset has lost can then no longer ask for it again.
    for (HostId client = 0; client < max_hosts; ++client) {
      if (!has_dialled_listener_.at(actor.host()).at(client)) continue;
      run_.allowed().allow(actor.host(), client, {Status::peer_failed});
    }
    const Listener listener = listeners_.at(actor.host());
    const Status status = actor.call([&](Worker& worker) { return worker.close(listener); });
    run_.expect(status == Status::ok, "a listener could not be closed");
    listen(actor);
  }

  void insert(Actor& actor, Actor& other) {
    run_.count_operation();
    const auto peer = actor.call([&](Worker& worker) { return worker.insert(other.address); });
    actor.peers.push_back({peer.value(), &other});
  }

  // `insert` takes the lowest free number, which is the one just freed, so no `Peer` changes.
  void reinsert(Actor& actor) {
    if (actor.peers.empty()) return;
    const PeerEntry entry = run_.random().pick(actor.peers);
    run_.count_operation();
    const Status removed = actor.call([&](Worker& worker) { return worker.remove(entry.peer); });
    const auto peer =
        actor.call([&](Worker& worker) { return worker.insert(entry.actor->address); });
    run_.expect(removed == Status::ok && peer.value() == entry.peer,
                "a peer that was removed and inserted again has another number");
  }

  void await_connection(Actor& actor) {
    const std::optional<TargetRef> dest = run_.pick_target(actor);
    if (!dest) return;
    Operation& operation = run_.requests().create(actor, "connected", *dest);
    operation.deadline = run_.pick_deadline();
    run_.requests().post(operation, [&](Worker& worker) {
      return worker.connected(dest->target, operation.deadline);
    });
  }

  void close_any(Actor& actor, bool force) {
    std::optional<TargetRef> dest = run_.pick_target(actor);
    // An endpoint that has ended, or that the peer is closing, must still be closed.
    if (!actor.endpoints.empty() && run_.random().chance(0.3)) {
      EndpointRecord& ep = run_.random().pick(actor.endpoints).second;
      if (!ep.close_asked()) dest = {ep.endpoint, &ep};
    }
    if (!dest) return;
    dest->resolve(actor);
    if (dest->ep != nullptr) close(actor, *dest, {force, run_.pick_deadline()});
  }

  // Random timing seldom falls between the two CLOSE_ACKs.
  void close_at_close_ack(Actor& actor) {
    const auto close_disconnected = [this, &actor] {
      for (auto& [endpoint, ep] : actor.endpoints) {
        if (actor.can_run() && ep.disconnects != 0 && !ep.close_asked())
          close(actor, {endpoint, &ep}, {});
      }
    };
    actor.process->add_rule({.when = keel::sim::When::after_receive,
                             .packet = "close_ack",
                             .then = close_disconnected});
  }

  // The remote side inserts this worker, so one `Peer` there names the old and the new endpoint.
  void reconnect(Actor& actor) {
    const std::optional<TargetRef> dest = run_.pick_target(actor);
    EndpointRecord* ep = dest ? dest->ep : nullptr;
    Actor* other = ep == nullptr ? nullptr : ep->remote_actor;
    if (other == nullptr || ep->is_to_listener) return;
    if (other->can_run()) insert(*other, actor);
    close(actor, *dest, {.force = run_.random().chance(0.3)});
    connect_by_address(actor, *other);
  }

  void close(Actor& actor, const TargetRef& dest, const CloseOptions& options) {
    EndpointRecord& ep = *dest.ep;
    if (ep.is_client) check_reply(ep);
    run_.allowed().allow(actor.host(), ep.known_remote_host(), {Status::closed});
    run_.allowed().allow(ep.known_remote_host(), actor.host(), {Status::closed});
    Operation& operation =
        run_.requests().create(actor, options.force ? "forced close" : "close", dest);
    operation.deadline = {options.deadline.at, true};
    if (options.force) {
      operation.deadline.at = run_.now();
      ep.ended_at = std::min(ep.ended_at, run_.now());
      operation.on_end = [&ep](const Operation& ended) {
        const bool has_dropped = ended.outcome.status == Status::ok && ep.forced_tick == 0;
        if (has_dropped) ep.forced_tick = ended.posted_tick;
      };
    } else {
      operation.on_end = [&ep](const Operation& ended) {
        const Status status = ended.outcome.status;
        const bool is_orderly = status == Status::ok || status == Status::no_handler;
        if (is_orderly && !ep.closed_in_order()) ep.close_status = status;
      };
    }
    ep.close_asked_at = std::min(ep.close_asked_at, run_.now());
    run_.requests().post(operation,
                         [&](Worker& worker) { return worker.close(dest.target, options); });
  }

  void on_disconnect(Actor& actor, const EndpointInfo& info) {
    const HeapScope exempt(nullptr);
    EndpointRecord& ep = actor.ep(info.endpoint, host_in(info.remote));
    run_.expect(++ep.disconnects == 1 && !actor.has_had_time(ep.close_asked_at),
                "{} was told of a disconnect twice, or after it had asked to close", actor.name());
    run_.note(actor, "disconnect", info.error.message);
    // Transfers continue while the peer is closing gracefully.
    if (info.state != EndpointState::closing) ep.ended_at = std::min(ep.ended_at, run_.now());
    disconnects_.push_back({&ep, info.error, run_.now()});
    run_.react(actor);
  }

  std::array<Listener, max_hosts> listeners_{};
  std::array<std::array<bool, max_hosts>, max_hosts>
      has_dialled_listener_{};  // by server and client
  std::array<bool, max_hosts> was_reopened_{};
  std::set<const EndpointRecord*> awaiting_reason_;
  std::vector<Disconnect> disconnects_;
};

}  // namespace

void add_connections(Run& run) { run.add(std::make_unique<ConnectionWorkload>(run)); }

}  // namespace keel::detail::sim
