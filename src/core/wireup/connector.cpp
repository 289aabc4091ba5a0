// Races routes, and takes the winner through the handshake.
#include "core/wireup/connector.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/scope.hpp"
#include "core/api/worker_impl.hpp"
#include "core/diag/log.hpp"
#include "core/endpoint/lifecycle.hpp"
#include "core/wireup/acceptor.hpp"
#include "core/wireup/reconnect.hpp"
#include "core/wireup/transport_reason.hpp"
#include "core/wireup/upgrade.hpp"

namespace keel::detail {
namespace {

// How long a route may keep the next one waiting.
constexpr std::chrono::milliseconds head_start{50};
// The delay doubles with each redial, this often.
constexpr std::chrono::milliseconds first_redial_delay{1};
constexpr int most_redial_doublings = 8;
// A server that says "try again" lives, and is dialled for as long as it says so. What hangs up
// without a word may be a proxy with nobody behind it, and is given up after 10 such hang-ups. But
// a transport also hangs up on a client whose HELLO is late, so it takes 100 of those.
constexpr std::chrono::milliseconds longest_prompt_hello{500};
constexpr int hangup_cost_prompt = 10;
constexpr int hangup_cost_late = 1;
constexpr int max_hangup_cost = 100;

Error explain(const Refuse& refuse) {
  switch (refuse.reason) {
    case Refusal::version:
      return make_error(Status::unsupported, "it speaks wire version {}, and this Keel speaks {}",
                        refuse.version, wire_version);
    case Refusal::wrong_worker:
      return {Status::unreachable, "another worker is there; the one that is meant may have ended"};
    case Refusal::wrong_key:
      return {Status::rejected, "the two sides do not have the same key"};
    case Refusal::rejected:
      return {Status::rejected, "the listener has turned the connection down"};
    case Refusal::duplicate:
      return {Status::peer_failed, "the peer has this connection already"};
    case Refusal::try_again:
      return {Status::unreachable,
              "the handshake was too slow for its settings handshake_timeout and "
              "pending_connections"};
    case Refusal::full:
      return {Status::limit_reached, "the peer is out of memory, or has 2^24 endpoints already"};
  }
  return {Status::rejected, "it refused for a reason that this Keel does not know"};
}

bool is_answer(const Upgrade& upgrade) {
  return upgrade.kind >= Upgrade::Kind::answer && upgrade.kind <= Upgrade::Kind::exhausted;
}

bool may_carry(const HandshakeLane& lane, const Transport& transport) {
  return lane.is_upgraded ||
         ((lane.transcript.challenge.flags & Challenge::introduction_only) == 0 &&
          transport.capabilities().carries_messages);
}

}  // namespace

class Connector::Attempt final : public HandshakeLane {
 public:
  enum class Stage { awaits_challenge, awaits_upgrade, tries_upgrade, awaits_accept };

  Attempt(Connector& connector, Candidate&& tried, std::unique_ptr<Lane>&& dialed) noexcept
      : HandshakeLane(std::move(dialed)),
        candidate(std::move(tried)),
        start(connector.worker_.platform.now()),
        connector_(connector) {}

  void on_frame(ConstBytes frame) override {
    if (connector_.standby_.get() == this) return connector_.drop_standby();
    connector_.fail_if_out_of_memory([&] { connector_.on_frame(*this, frame); });
  }
  void on_writable() override {
    note_hello_delay();
    HandshakeLane::on_writable();
  }
  void on_failure(const Error& error) override {
    if (connector_.standby_.get() == this) return connector_.drop_standby();
    note_hello_delay();
    connector_.fail_if_out_of_memory([&] { connector_.on_lane_failed(*this, error); });
  }

  void on_upgrade_tried(const std::optional<Error>& error) override {
    // The server's answer is still to come, and must not be taken for that to a request.
    if (error && stage == Stage::awaits_upgrade) return;
    connector_.fail_if_out_of_memory(
        [&] { error ? connector_.stay_on_port(*this, *error) : connector_.request(*this); });
  }

  Candidate candidate;
  Stage stage = Stage::awaits_challenge;
  TimePoint start;
  Duration hello_delay{};  // from the dial until the lane took the HELLO

 private:
  void note_hello_delay() {
    if (stage != Stage::awaits_challenge || !has_unsent()) return;
    hello_delay = connector_.worker_.platform.now() - start;
  }

  Connector& connector_;
};

Connector::Connector(EndpointImpl& endpoint) : endpoint_(endpoint), worker_(endpoint.worker) {}

Connector::~Connector() = default;

template <class Call>
void Connector::fail_if_out_of_memory(Call call) noexcept {
  if (!try_allocating(call)) fail_out_of_memory(endpoint_);
}

bool Connector::is_for_this_worker() const noexcept {
  return server_.incarnation == worker_.identity.incarnation;
}

void Connector::add_routes(const UnpackedAddress& address) {
  if (server_.incarnation == Token{}) {
    server_ = address.identity;
  } else if (address.locators == locators_ ||
             !same_secret(address.identity.secret, server_.secret)) {
    return;
  }
  if (is_for_this_worker()) return;
  locators_ = address.locators;
  const auto is_same = [](const Candidate& one, const Candidate& other) {
    return one.transport == other.transport && one.route.target == other.route.target;
  };
  std::vector<Candidate> merged = candidates_for(locators_);
  // Behind a firewall or a NAT, a listener's port may be the only way to its worker.
  const auto known = worker_.listener_routes.lower_bound({server_.incarnation, Endpoint{}});
  if (known != worker_.listener_routes.end() && known->first.first == server_.incarnation) {
    merged.insert(merged.begin(), {&worker_.platform.port_transport(), known->second});
  }
  for (const Candidate& older : candidates_) {
    if (std::ranges::none_of(merged, [&](const Candidate& each) { return is_same(each, older); })) {
      merged.push_back(older);
    }
  }
  for (const auto& attempt : attempts_) {
    std::erase_if(merged, [&](const Candidate& each) { return is_same(each, attempt->candidate); });
  }
  const auto transports = worker_.platform.transports();
  std::ranges::stable_sort(merged, {}, [&](const Candidate& each) {
    return std::ranges::find(transports, each.transport) - transports.begin();
  });
  candidates_ = std::move(merged);
}

void Connector::dial_worker() noexcept {
  endpoint_.remote->connecting.push_back(*this);
  awaits_turn_ = true;
  try_next_or_fail();
}

void Connector::resume() noexcept {
  if (awaits_turn_) try_next_in(Duration());
}

void Connector::try_also(const UnpackedAddress& address) noexcept {
  const bool has_found_peer =
      !attempts_.empty() && attempts_.front()->stage != Attempt::Stage::awaits_challenge;
  if (has_found_peer || address.locators == locators_) return;
  fail_if_out_of_memory([&] {
    add_routes(address);
    if (!awaits_turn_) try_next();
  });
}

void Connector::connect_self() {
  EndpointImpl& endpoint = endpoint_;
  auto lane = make_loopback_lane([&endpoint] { endpoint.worker.schedule(endpoint); });
  endpoint.transport_reason = "the peer is this worker";
  endpoint.peer_incarnation = worker_.identity.incarnation;
  endpoint.self_lane = lane.get();
  open_as_newest(endpoint, std::move(lane), endpoint.epoch, endpoint.account.share());
}

std::optional<Error> Connector::dial_listener(std::string_view host_port,
                                              const ConnectOptions& options) {
  server_.secret = secret_of_key(options.key);
  append(greeting_, options.greeting);
  auto lookup = worker_.platform.port_transport().resolve(
      host_port, [this](const Result<std::vector<Route>>& routes) {
        fail_if_out_of_memory([&] { on_resolved(routes); });
      });
  if (!lookup) return lookup.error();
  lookup_ = std::move(lookup).value();
  return std::nullopt;
}

void Connector::on_resolved(const Result<std::vector<Route>>& routes) {
  if (!routes) return end_endpoint(endpoint_, routes.error());
  for (const Route& route : routes.value()) {
    candidates_.push_back({&worker_.platform.port_transport(), route});
  }
  queue_ = worker_.connect_queues.try_emplace(endpoint_.remote_name).first;
  ConnectQueue& queue = (*queue_)->second;
  if (queue.under_way >= ConnectQueue::most_under_way) return queue.waiting.push_back(*this);
  ++queue.under_way;
  try_next();
}

void Connector::start_waiting_dialers(std::size_t most_under_way) {
  ConnectQueue& queue = (*queue_)->second;
  for (; queue.under_way < most_under_way && !queue.waiting.empty(); ++queue.under_way) {
    queue.waiting.front().try_next_in({});
    queue.waiting.pop_front();
  }
}

void Connector::leave_queue() {
  if (is_listed<Connector>(*this)) return unlist<Connector>(*this);
  --(*queue_)->second.under_way;
  start_waiting_dialers(ConnectQueue::most_under_way);
  if ((*queue_)->second.under_way == 0) worker_.connect_queues.erase(*queue_);
}

std::vector<Connector::Candidate> Connector::candidates_for(const std::vector<Locator>& locators) {
  std::vector<Candidate> candidates;
  for (Transport* transport : worker_.platform.transports()) {
    if (transport->capabilities().is_upgrade) continue;
    const auto locator = std::find_if(locators.begin(), locators.end(), [&](const Locator& each) {
      return each.transport == transport->id();
    });
    if (locator == locators.end()) {
      note_failure(transport->name(), transport->name(),
                   {Status::unreachable, "the peer does not offer it (see KEEL_TRANSPORTS)"});
      continue;
    }
    const auto routes = locator->is_short ? transport->routes_from_short(locator->bytes)
                                          : transport->routes(locator->bytes);
    if (!routes) {
      note_failure(transport->name(), transport->name(), routes.error());
      continue;
    }
    for (const Route& route : routes.value()) candidates.push_back({transport, route});
  }
  return candidates;
}

// A later transport waits until the earlier has failed, since a busy peer may answer only late.
void Connector::try_next() {
  next_try_.stop();
  if (awaits_turn_) {
    const RemoteWorker& remote = *endpoint_.remote;
    if (&remote.connecting.front() != this || has_delivering_endpoint(remote)) return;
    awaits_turn_ = false;
    if (is_for_this_worker()) return connect_self();
  }
  while (!candidates_.empty()) {
    if (!attempts_.empty() && attempts_.front()->candidate.transport != candidates_[0].transport) {
      return;
    }
    const Candidate candidate = std::move(candidates_.front());
    candidates_.erase(candidates_.begin());
    if (standby_ && standby_->candidate.transport == candidate.transport) {
      return on_challenge(*attempts_.emplace_back(std::move(standby_)), {});
    }
    if (!start_attempt(candidate)) continue;
    if (!candidates_.empty() && candidates_.front().transport == candidate.transport) {
      try_next_in(head_start);
    }
    return;
  }
  if (!attempts_.empty()) return;
  // If nobody is there, those that wait would otherwise find that out one time-out after another.
  if (queue_) start_waiting_dialers(SIZE_MAX);
  end_endpoint(endpoint_, make_error(failure_.status, "cannot connect ({})", failure_.message));
}

void Connector::try_next_or_fail() noexcept {
  fail_if_out_of_memory([this] { try_next(); });
}

void Connector::try_next_in(Duration delay) {
  next_try_.start<&Connector::try_next_or_fail>(worker_.platform.timers(),
                                                after(worker_.platform.now(), delay), *this);
}

bool Connector::start_attempt(const Candidate& candidate) {
  log_event(worker_, LogLevel::debug, "tries {} for {}", candidate.route.name,
            endpoint_.remote_name);
  attempts_.reserve(attempts_.size() + 1);
  auto lane = candidate.transport->connect(candidate.route);
  if (!lane) {
    note_failure(candidate.transport->name(), candidate.route.name, lane.error());
    return false;
  }
  // If no attempt takes the lane, it still may not be destroyed inside a poll.
  const ScopeExit retire_if_left([&] {
    if (lane.value()) lane.value()->close();
    worker_.retire(std::move(lane.value()));
  });
  Attempt& attempt = *attempts_.emplace_back(
      std::make_unique<Attempt>(*this, Candidate(candidate), std::move(lane.value())));
  attempt.transcript.hello = {.client = worker_.identity.incarnation,
                              .server = server_.incarnation,
                              .nonce = worker_.random_token(),
                              .listener_id = listener_id_};
  attempt.transcript.hello.proof = attempt.transcript.hello_proof(server_.secret);
  attempt.send(attempt.transcript.hello);
  return true;
}

void Connector::drop(Attempt& attempt) {
  if (requested_ == &attempt) {
    requested_ = nullptr;
    worker_.acceptor->resume_parked(server_.incarnation);
  }
  attempt.close();
  const auto position = std::find_if(attempts_.begin(), attempts_.end(),
                                     [&](const auto& each) { return each.get() == &attempt; });
  worker_.retire(std::move(*position));
  attempts_.erase(position);
}

void Connector::drop_standby() noexcept {
  if (!standby_) return;
  standby_->close();
  worker_.retire(std::move(standby_));
}

void Connector::keep_only(Attempt* attempt) {
  drop_standby();
  next_try_.stop();
  candidates_.clear();
  for (std::size_t index = attempts_.size(); index-- > 0;) {
    if (attempts_[index].get() != attempt) drop(*attempts_[index]);
  }
}

void Connector::withdraw() {
  if (requested_ == nullptr || requested_->has_unsent()) return;
  requested_->send(Refuse{.reason = Refusal::duplicate});
}

void Connector::stop() {
  lookup_.reset();
  keep_only(nullptr);
  if (queue_) leave_queue();
  queue_.reset();
  if (!is_listed<Connector>(*this)) return;
  unlist<Connector>(*this);
  List<Connector>& connecting = endpoint_.remote->connecting;
  if (!connecting.empty()) connecting.front().resume();
}

void Connector::note_failure(std::string_view transport, std::string_view where,
                             const Error& error) {
  constexpr std::size_t longest_message = 2000;
  last_failures_[transport] = error.message;
  // These say more than that nobody was there.
  if (error.status == Status::limit_reached || error.status == Status::unsupported) {
    failure_.status = error.status;
  }
  const std::string line = fmt::format("{}: {}", where, error.message);
  std::string& lines = failure_.message;
  if (lines.size() > longest_message || lines.find(line) != std::string::npos) return;
  lines += (lines.empty() ? "" : "; ") + line;
}

void Connector::on_lane_failed(Attempt& attempt, const Error& error) {
  // Until its first frame, a lane tells a dead path from a hang-up by `unreachable`. After that,
  // only the time does, and a dead path must not cost a second `peer_timeout`.
  const bool may_be_dead_path =
      attempt.stage != Attempt::Stage::awaits_challenge &&
      worker_.platform.now() - attempt.start >= worker_.config.peer_timeout / 2;
  const bool has_hung_up =
      error.status == Status::peer_failed && requested_ != &attempt && !may_be_dead_path;
  if (!has_hung_up || hangup_cost_ >= max_hangup_cost) return on_attempt_failed(attempt, error);
  const Duration prompt =
      std::min<Duration>(longest_prompt_hello, worker_.config.handshake_timeout / 2);
  hangup_cost_ += attempt.hello_delay <= prompt ? hangup_cost_prompt : hangup_cost_late;
  redial(attempt, error);
}

void Connector::on_attempt_failed(Attempt& attempt, const Error& error) {
  log_event(worker_, LogLevel::debug, "{} does not lead to {}: {}", attempt.candidate.route.name,
            endpoint_.remote_name, error.message);
  // The right worker has said no or has broken the protocol, or may have said yes.
  const bool is_final =
      requested_ == &attempt ||
      (attempt.stage != Attempt::Stage::awaits_challenge && error.status != Status::unreachable);
  if (is_final) return end_endpoint(endpoint_, error);
  note_failure(attempt.candidate.transport->name(), attempt.candidate.route.name, error);
  drop(attempt);
  try_next();
}

void Connector::redial(Attempt& attempt, const Error& error) {
  log_event(worker_, LogLevel::debug, "tries {} again for {}: {}", attempt.candidate.route.name,
            endpoint_.remote_name, error.message);
  candidates_.insert(candidates_.begin(), attempt.candidate);
  // The nonce serves as jitter, so that a crowd does not come back all at once. The delay runs from
  // the last dial, so that a worker that is driven seldom loses no turn to it.
  const Duration longest = first_redial_delay * (1 << redials_);
  const Duration jitter = longest * std::to_integer<int>(attempt.transcript.hello.nonce[0]) / 512;
  const Duration delay = longest - jitter - (worker_.platform.now() - attempt.start);
  redials_ = std::min(redials_ + 1, most_redial_doublings);
  drop(attempt);
  if (delay <= Duration::zero()) return try_next();
  try_next_in(delay);
}

void Connector::on_frame(Attempt& attempt, ConstBytes frame) {
  Refuse refuse;
  if (Reader(frame).read_last(refuse) && refuse.type == PacketType::refuse) {
    return on_refuse(attempt, refuse);
  }
  Reader reader(frame);
  if (attempt.stage == Attempt::Stage::awaits_accept) {
    Accept accept;
    if (reader.read_last(accept) && accept.type == PacketType::accept)
      return on_accept(attempt, accept);
  } else if (attempt.stage == Attempt::Stage::awaits_upgrade) {
    Upgrade answer;
    if (ConstBytes body; read_upgrade(frame, answer, body) && is_answer(answer)) {
      return on_upgrade(attempt, answer, body);
    }
  } else if (attempt.stage == Attempt::Stage::awaits_challenge) {
    Challenge& challenge = attempt.transcript.challenge;
    if (reader.read(challenge) && challenge.type == PacketType::challenge &&
        challenge.server != Token{}) {
      return on_challenge(attempt, reader.rest());
    }
  }
  on_attempt_failed(attempt, {Status::protocol_error, "it does not follow Keel's handshake"});
}

void Connector::on_challenge(Attempt& attempt, ConstBytes locators) {
  const Challenge& challenge = attempt.transcript.challenge;
  if (server_.incarnation == Token{}) {
    server_.incarnation = challenge.server;
    listener_id_ = challenge.listener_id;
    if (move_to_better_transport(attempt, locators)) return;
  } else if (server_.incarnation != challenge.server) {
    return on_refuse(attempt, {.reason = Refusal::wrong_worker});
  }
  if (worker_.platform.upgrade_transport() == nullptr ||
      attempt.candidate.transport != &worker_.platform.port_transport()) {
    return request(attempt);
  }
  if (const auto error = offer_upgrade(worker_, attempt, server_.secret)) {
    return stay_on_port(attempt, *error);
  }
  attempt.stage = Attempt::Stage::awaits_upgrade;
  keep_only(&attempt);
}

void Connector::on_upgrade(Attempt& attempt, const Upgrade& answer, ConstBytes body) {
  if (!same_secret(answer.proof, attempt.transcript.proof(server_.secret, answer, body))) {
    return on_refuse(attempt, {.reason = Refusal::wrong_key});
  }
  attempt.stage = Attempt::Stage::tries_upgrade;
  if (const auto error = join_upgrade(attempt, answer, body)) stay_on_port(attempt, *error);
}

void Connector::stay_on_port(Attempt& attempt, const Error& why) {
  attempt.drop_upgrade();
  const std::string_view name = worker_.platform.upgrade_transport()->name();
  last_failures_[name] = why.message;
  if (!may_carry(attempt, *attempt.candidate.transport)) note_failure(name, name, why);
  request(attempt);
}

void Connector::request(Attempt& attempt) {
  if (!may_carry(attempt, *attempt.candidate.transport)) {
    return on_attempt_failed(
        attempt, {Status::unreachable, "one side does not allow it (see KEEL_TRANSPORTS)"});
  }
  keep_only(&attempt);
  attempt.stage = Attempt::Stage::awaits_accept;
  requested_ = &attempt;
  const RemoteWorker* remote = endpoint_.remote;
  ConnectRequest request{.epoch = endpoint_.epoch,
                         .previous_epoch = remote == nullptr ? 0 : remote->last_peer_epoch,
                         .budget_bytes = endpoint_.account.share(),
                         .kept = kept_epochs(remote)};
  request.proof = attempt.transcript.proof(server_.secret, request, greeting_);
  attempt.send(request, greeting_);
}

// Starts again on a transport that the listener prefers, with this route as the fall-back.
bool Connector::move_to_better_transport(Attempt& attempt, ConstBytes locators) {
  auto offered = read_locators(locators);
  if (!offered) return false;
  // The listener has proved nothing yet, and must not send this side to some other host.
  std::erase_if(*offered, [&](const Locator& each) {
    return each.transport == attempt.candidate.transport->id();
  });
  if (offered->empty()) return false;
  keep_only(&attempt);
  const Error earlier_failures = failure_;
  const std::vector<Candidate> better = candidates_for(*offered);
  failure_ = earlier_failures;  // the listener's own transport is never among those offered
  const auto started = std::find_if(better.begin(), better.end(),
                                    [&](const Candidate& each) { return start_attempt(each); });
  if (started == better.end()) return false;
  candidates_.assign(started + 1, better.end());
  candidates_.push_back(attempt.candidate);
  standby_ = std::move(attempts_.front());
  attempts_.erase(attempts_.begin());
  return true;
}

void Connector::on_accept(Attempt& attempt, const Accept& accept) {
  if (!same_secret(accept.proof, attempt.transcript.proof(server_.secret, accept))) {
    return on_refuse(attempt, {.reason = Refusal::wrong_key});
  }
  endpoint_.peer_incarnation = server_.incarnation;
  if (queue_ && attempt.candidate.transport == &worker_.platform.port_transport()) {
    worker_.listener_routes.emplace(std::pair(server_.incarnation, endpoint_.id),
                                    attempt.candidate.route);
  }
  endpoint_.transport_reason =
      explain_connected(worker_.platform, attempt.lane().transport_name(), last_failures_);
  if (endpoint_.remote != nullptr) fail_endpoints_peer_dropped(*endpoint_.remote, accept.kept);
  open_as_newest(endpoint_, attempt.take_lane(), accept.epoch, accept.budget_bytes);
}

void Connector::on_refuse(Attempt& attempt, const Refuse& refuse) {
  if (refuse.reason != Refusal::try_again) return on_attempt_failed(attempt, explain(refuse));
  hangup_cost_ = 0;
  // The server is crowded, and a standby would hold one of its places.
  drop_standby();
  // Behind a load balancer the next dial may reach another server, which will do as well.
  if (queue_ && attempt.candidate.transport == &worker_.platform.port_transport() &&
      attempts_.size() == 1) {
    server_.incarnation = {};
    listener_id_ = 0;
  }
  redial(attempt, explain(refuse));
}

}  // namespace keel::detail
