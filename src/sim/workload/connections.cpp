// The family of connections: every way to make one, and every way to end one.
#include "sim/workload/run.hpp"

namespace keel::detail::sim {
namespace {

constexpr std::string_view listener_port = ":7000";
constexpr std::string_view key = "open sesame";
constexpr std::array<std::byte, 1> unwelcome{std::byte{1}};

class Connections final : public Family {
 public:
  explicit Connections(Run& run) : run_(run) {}

  std::vector<Action> actions() override {
    return {{3, [this](Actor& actor) { connect_by_address(actor, pick_actor(actor)); }},
            {1, [this](Actor& actor) { connect_both_ways(actor); }, false},
            {2, [this](Actor& actor) { connect_to_listener(actor, pick_actor(actor).host()); }},
            {2, [this](Actor& actor) { insert(actor, pick_actor(actor)); }},
            {1, [this](Actor& actor) { reinsert(actor); }},
            {1, [this](Actor& actor) { await_connection(actor); }},
            {1, [this](Actor& actor) { reopen_listener(actor); }},
            {3, [this](Actor& actor) { close_any(actor, false); }},
            {1, [this](Actor& actor) { close_any(actor, true); }},
            {1, [this](Actor& actor) { reconnect(actor); }, false}};
  }

  void equip(Actor& actor) override {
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
    for (const Contact& contact : actor.contacts) {
      Addressee{contact.peer, nullptr, contact.actor}.resolve(actor);
    }
    for (auto& [endpoint, tie] : actor.ties) {
      if (tie.needs_close && !tie.close_asked()) close(actor, {endpoint, &tie}, {});
    }
  }

  void audit() override {
    for (const auto& [tie, error, when] : std::exchange(disconnects_, {})) {
      if (run_.excuses().allows(tie->owner->host(), tie->known_far_host(), error.status, when))
        continue;
      run_.fail(fmt::format("nothing explains why the endpoint of {} to {} ended with {}: {}",
                            host_name(tie->owner->host()), host_name(tie->far_host),
                            to_string(error.status), error.message));
    }
  }

 private:
  struct Disconnect {
    const Tie* tie;
    Error error;
    TimePoint when;
  };

  // Mostly the latest of another host; rarely itself, or one that has died.
  Actor& pick_actor(const Actor& actor) {
    Random& random = run_.random();
    if (random.chance(0.1)) return random.pick(run_.actors());
    const std::size_t hosts = run_.plan().hosts;
    return run_.actor_on(
        static_cast<HostId>((actor.host() + random.between(1, hosts - 1)) % hosts));
  }

  // A connection that is given up may be one that the other side is making too.
  Deadline pick_connect_deadline(const Actor& actor, HostId far) {
    const Deadline deadline = run_.random().chance(0.3) ? run_.pick_deadline() : Deadline{};
    if (deadline.at != never) run_.excuses().give_up(actor.host(), far, deadline.at);
    return deadline;
  }

  Tie* adopt(Actor& actor, const Result<Endpoint>& endpoint, HostId far) {
    run_.count_operation();
    if (Trace* trace = run_.simulation().trace()) {
      trace->mark(actor.host(), "call", "connect", host_name(far));
    }
    if (!endpoint) {
      if (actor.alive()) run_.fail("connect failed at once: " + endpoint.error().message);
      return nullptr;
    }
    Tie& tie = actor.tie(endpoint.value(), far);
    tie.needs_close = true;
    if (tie.far_host != far || tie.close_asked())
      run_.fail("connect gave an endpoint that is taken");
    return &tie;
  }

  void connect_by_address(Actor& actor, Actor& other) {
    if (!other.alive()) run_.excuses().broken(actor.host(), other.host());
    const ConnectOptions options{.deadline = pick_connect_deadline(actor, other.host())};
    const auto endpoint =
        actor.call([&](Worker& worker) { return worker.connect(other.address, options); });
    if (Tie* tie = adopt(actor, endpoint, other.host())) tie->far_actor = &other;
  }

  void connect_both_ways(Actor& actor) {
    Actor& other = pick_actor(actor);
    connect_by_address(actor, other);
    if (other.alive() && !other.process->paused()) connect_by_address(other, actor);
  }

  void connect_to_listener(Actor& actor, HostId far) {
    ConnectOptions options{.deadline = pick_connect_deadline(actor, far)};
    if (demands_key(far)) options.key = key;
    if (run_.random().chance(0.1)) {
      run_.excuses().allow(actor.host(), far, {Status::rejected});
      options.greeting = unwelcome;
      if (run_.random().chance(0.5)) options.key = "a wrong key";
    }
    const std::string host_port = host_name(far).append(listener_port);
    const auto endpoint =
        actor.call([&](Worker& worker) { return worker.connect(host_port, options); });
    if (Tie* tie = adopt(actor, endpoint, far)) tie->is_to_listener = true;
  }

  static bool demands_key(HostId host) { return host % 2 == 1; }

  void listen(Actor& actor) {
    AcceptHandler handler;
    if (run_.random().chance(0.7)) {
      handler = [this, &actor](const Applicant& applicant) { return admit(actor, applicant); };
    }
    const ListenOptions options{.key = demands_key(actor.host()) ? key : ""};
    const auto listener =
        actor.call([&](Worker& worker) { return worker.listen(listener_port, handler, options); });
    if (!listener) return run_.fail("listen failed: " + listener.error().message);
    listeners_.at(actor.host()) = listener.value();
  }

  bool admit(Actor& actor, const Applicant& applicant) {
    const HeapScope exempt(nullptr);
    if (!applicant.greeting.empty()) return false;
    Tie& tie = actor.tie(applicant.endpoint, host_in(applicant.remote));
    tie.is_to_listener = true;
    tie.needs_close = true;
    run_.react(actor);
    if (tie.close_asked()) run_.excuses().allow(tie.far_host, actor.host(), {Status::rejected});
    return true;
  }

  void reopen_listener(Actor& actor) {
    if (!run_.random().chance(0.2)) return;
    run_.excuses().allow_others(actor.host(), {Status::unreachable, Status::rejected});
    if (actor.call([&](Worker& worker) { return worker.close(listeners_.at(actor.host())); }) !=
        Status::ok) {
      run_.fail("a listener could not be closed");
    }
    listen(actor);
  }

  void insert(Actor& actor, Actor& other) {
    run_.count_operation();
    const auto peer = actor.call([&](Worker& worker) { return worker.insert(other.address); });
    actor.contacts.push_back({peer.value(), &other});
  }

  // The lowest free number is the one that was just freed, so every `Peer` keeps its meaning.
  void reinsert(Actor& actor) {
    if (actor.contacts.empty()) return;
    const Contact contact = run_.random().pick(actor.contacts);
    run_.count_operation();
    const Status removed = actor.call([&](Worker& worker) { return worker.remove(contact.peer); });
    const auto peer =
        actor.call([&](Worker& worker) { return worker.insert(contact.actor->address); });
    if (removed != Status::ok || peer.value() != contact.peer) {
      run_.fail("a peer that was removed and inserted again has another number");
    }
  }

  void await_connection(Actor& actor) {
    const std::optional<Addressee> addressee = run_.pick_addressee(actor);
    if (!addressee) return;
    Operation& operation = run_.ledger().open(actor, "connected", *addressee);
    operation.deadline = run_.pick_deadline();
    run_.ledger().follow(operation, actor.call([&](Worker& worker) {
      return worker.connected(addressee->target, operation.deadline);
    }));
  }

  void close_any(Actor& actor, bool force) {
    std::optional<Addressee> addressee = run_.pick_addressee(actor);
    // One that has ended, or that the peer is closing, needs its close too.
    if (!actor.ties.empty() && run_.random().chance(0.3)) {
      Tie& tie = run_.random().pick(actor.ties).second;
      if (!tie.close_asked()) addressee = {tie.endpoint, &tie};
    }
    if (!addressee) return;
    addressee->resolve(actor);
    if (addressee->tie != nullptr) close(actor, *addressee, {force, run_.pick_deadline()});
  }

  // The peer has this worker in its table, so one `Peer` there names both endpoints.
  void reconnect(Actor& actor) {
    const std::optional<Addressee> addressee = run_.pick_addressee(actor);
    Tie* tie = addressee ? addressee->tie : nullptr;
    Actor* other = tie == nullptr ? nullptr : tie->far_actor;
    if (other == nullptr || tie->is_to_listener) return;
    if (other->alive() && !other->process->paused()) insert(*other, actor);
    close(actor, *addressee, {.force = run_.random().chance(0.3)});
    connect_by_address(actor, *other);
  }

  void close(Actor& actor, const Addressee& addressee, const CloseOptions& options) {
    Tie& tie = *addressee.tie;
    run_.excuses().closing(actor.host(), tie.known_far_host());
    Operation& operation =
        run_.ledger().open(actor, options.force ? "forced close" : "close", addressee);
    operation.deadline = {options.deadline.at, true};
    if (options.force) {
      operation.deadline.at = run_.now();
      tie.ended_at = std::min(tie.ended_at, run_.now());
      operation.on_end = [&tie](const Operation& ended) {
        const bool has_dropped = ended.outcome.status == Status::ok && tie.forced_turn == 0;
        if (has_dropped) tie.forced_turn = ended.posted_turn;
      };
    } else {
      operation.on_end = [&tie](const Operation& ended) {
        const Status status = ended.outcome.status;
        if (tie.closed_in_order || (status != Status::ok && status != Status::no_handler)) return;
        tie.closed_in_order = true;
        tie.close_status = status;
      };
    }
    tie.close_asked_at = std::min(tie.close_asked_at, run_.now());
    run_.ledger().follow(operation, actor.call([&](Worker& worker) {
      return worker.close(addressee.target, options);
    }));
  }

  void on_disconnect(Actor& actor, const EndpointInfo& info) {
    const HeapScope exempt(nullptr);
    Tie& tie = actor.tie(info.endpoint, host_in(info.remote));
    if (++tie.disconnects > 1 || actor.has_had_time(tie.close_asked_at)) {
      run_.fail(fmt::format("{} was told of a disconnect twice, or after it had asked to close",
                            host_name(actor.host())));
    }
    if (Trace* trace = run_.simulation().trace()) {
      trace->mark(actor.host(), "call", "disconnect", info.error.message);
    }
    // When the peer closes, transfers go on.
    if (info.state != EndpointState::closing) tie.ended_at = std::min(tie.ended_at, run_.now());
    disconnects_.push_back({&tie, info.error, run_.now()});
    run_.react(actor);
  }

  Run& run_;
  std::array<Listener, Excuses::most_hosts> listeners_{};
  std::vector<Disconnect> disconnects_;
};

}  // namespace

std::unique_ptr<Family> make_connections(Run& run) { return std::make_unique<Connections>(run); }

}  // namespace keel::detail::sim
