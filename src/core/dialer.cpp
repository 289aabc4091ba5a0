// Races routes, and takes the winner through the handshake.
#include "core/dialer.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "core/engine.hpp"
#include "core/lifecycle.hpp"
#include "core/narration.hpp"
#include "core/upgrade.hpp"

namespace keel::detail {
namespace {

// How long a route may keep the next one waiting.
constexpr std::chrono::milliseconds head_start{50};
// A server hangs up on a client that is slow, and a client is slow while its program computes.
constexpr int most_redials = 10;
constexpr std::chrono::milliseconds first_redial_delay{1};
// A server may not wait for the trial of a silent path to end. But it also cuts one short when it
// is crowded, and finds one long when this side is busy. So it takes two long ones, or five short.
constexpr std::chrono::seconds long_trial{1};
constexpr int doubts_of_long_trial = 3;
constexpr int most_doubts = 5;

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
      return {Status::limit_reached, "the peer has 2^24 endpoints already"};
  }
  return {Status::rejected, "it refused for a reason that this Keel does not know"};
}

bool is_answer(const Upgrade& upgrade) {
  return upgrade.kind >= Upgrade::Kind::answer && upgrade.kind <= Upgrade::Kind::exhausted;
}

bool may_carry(const Engine& engine, const HandshakeLane& lane, const Transport& transport) {
  return lane.lane().rdma() != nullptr ||
         ((lane.transcript.challenge.flags & Challenge::introduction_only) == 0 &&
          carries_messages(engine, transport));
}

}  // namespace

class Dialer::Attempt final : public HandshakeLane {
 public:
  enum class Stage { awaits_challenge, awaits_upgrade, tries_upgrade, awaits_accept };

  Attempt(Dialer& dialer, Candidate tried, std::unique_ptr<Lane> dialed)
      : HandshakeLane(std::move(dialed)), candidate(std::move(tried)), dialer_(dialer) {}

  void on_frame(ConstBytes frame) override { dialer_.on_frame(*this, frame); }
  void on_failure(const Error& error) override {
    dialer_.on_attempt_failed(*this, error,
                              error.status == Status::peer_failed && dialer_.requested_ != this);
  }

  void on_upgrade_tried(const std::optional<Error>& error) override {
    if (!error) return dialer_.request(*this);
    // The server's answer is still to come, and must not be taken for that to a request.
    if (stage == Stage::awaits_upgrade) return;
    dialer_.stay_on_port(*this, *error);
  }

  Candidate candidate;
  Stage stage = Stage::awaits_challenge;
  TimePoint trial_start;

 private:
  Dialer& dialer_;
};

Dialer::Dialer(Connection& connection) : connection_(connection), engine_(connection.engine) {}

Dialer::~Dialer() = default;

void Dialer::dial_address(const UnpackedAddress& address) {
  server_ = address.identity;
  candidates_ = candidates_for(address.locators);
  List<Dialer>& dialing = connection_.remote->dialing;
  dialing.push_back(*this);
  if (&dialing.front() == this) try_next();
}

std::optional<Error> Dialer::dial_listener(std::string_view host_port,
                                           const ConnectOptions& options) {
  server_.secret = secret_of_key(options.key);
  append(greeting_, options.greeting);
  auto lookup = engine_.platform.port_transport().resolve(
      host_port, [this](const Result<std::vector<Route>>& routes) { on_resolved(routes); });
  if (!lookup) return lookup.error();
  lookup_ = std::move(lookup).value();
  return std::nullopt;
}

void Dialer::on_resolved(const Result<std::vector<Route>>& routes) {
  if (!routes) return end_connection(connection_, routes.error());
  for (const Route& route : routes.value()) {
    candidates_.push_back({&engine_.platform.port_transport(), route});
  }
  queue_ = engine_.dial_queues.try_emplace(connection_.remote_name).first;
  DialQueue& queue = (*queue_)->second;
  if (queue.under_way >= DialQueue::most_under_way) return queue.waiting.push_back(*this);
  ++queue.under_way;
  try_next();
}

void Dialer::start_waiting_dialers(std::size_t most_under_way) {
  DialQueue& queue = (*queue_)->second;
  for (; queue.under_way < most_under_way && !queue.waiting.empty(); ++queue.under_way) {
    queue.waiting.front().try_next_in({});
    queue.waiting.pop_front();
  }
}

void Dialer::leave_queue() {
  if (is_listed<Dialer>(*this)) return unlist<Dialer>(*this);
  --(*queue_)->second.under_way;
  start_waiting_dialers(DialQueue::most_under_way);
  if ((*queue_)->second.under_way == 0) engine_.dial_queues.erase(*queue_);
}

std::vector<Dialer::Candidate> Dialer::candidates_for(const std::vector<Locator>& locators) {
  std::vector<Candidate> candidates;
  for (Transport* transport : engine_.platform.transports()) {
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
void Dialer::try_next() {
  next_try_.stop();
  while (!candidates_.empty()) {
    if (!attempts_.empty() && attempts_.front()->candidate.transport != candidates_[0].transport) {
      return;
    }
    const Candidate candidate = std::move(candidates_.front());
    candidates_.erase(candidates_.begin());
    if (!start_attempt(candidate)) continue;
    if (!candidates_.empty() && candidates_.front().transport == candidate.transport) {
      try_next_in(head_start);
    }
    return;
  }
  if (!attempts_.empty()) return;
  // If nobody is there, those that wait would otherwise find that out one time-out after another.
  if (queue_) start_waiting_dialers(SIZE_MAX);
  end_connection(connection_, make_error(failure_.status, "cannot connect ({})", failure_.message));
}

void Dialer::try_next_in(Duration delay) {
  next_try_.start<&Dialer::try_next>(engine_.platform.timers(),
                                     after(engine_.platform.now(), delay), *this);
}

bool Dialer::start_attempt(const Candidate& candidate) {
  narrate(engine_, LogLevel::debug, "tries {} for {}", candidate.route.name,
          connection_.remote_name);
  auto lane = candidate.transport->dial(candidate.route);
  if (!lane) {
    note_failure(candidate.transport->name(), candidate.route.name, lane.error());
    return false;
  }
  Attempt& attempt =
      *attempts_.emplace_back(std::make_unique<Attempt>(*this, candidate, std::move(lane).value()));
  attempt.transcript.hello = {.client = engine_.identity.incarnation,
                              .server = server_.incarnation,
                              .nonce = engine_.random_token(),
                              .listener_id = listener_id_};
  attempt.send(attempt.transcript.hello);
  return true;
}

void Dialer::drop(Attempt& attempt) {
  if (requested_ == &attempt) requested_ = nullptr;
  attempt.close();
  const auto position = std::find_if(attempts_.begin(), attempts_.end(),
                                     [&](const auto& each) { return each.get() == &attempt; });
  engine_.retire(std::move(*position));
  attempts_.erase(position);
}

void Dialer::keep_only(Attempt* attempt) {
  next_try_.stop();
  candidates_.clear();
  for (std::size_t index = attempts_.size(); index-- > 0;) {
    if (attempts_[index].get() != attempt) drop(*attempts_[index]);
  }
}

void Dialer::withdraw() {
  if (requested_ == nullptr || requested_->has_unsent()) return;
  requested_->send(Refuse{.reason = Refusal::duplicate});
}

void Dialer::stop() {
  lookup_.reset();
  keep_only(nullptr);
  if (queue_) leave_queue();
  queue_.reset();
  if (!is_listed<Dialer>(*this)) return;
  List<Dialer>& dialing = connection_.remote->dialing;
  const bool was_oldest = &dialing.front() == this;
  unlist<Dialer>(*this);
  if (was_oldest && !dialing.empty()) dialing.front().try_next_in(Duration());
}

void Dialer::note_failure(std::string_view transport, std::string_view where, const Error& error) {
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

void Dialer::on_attempt_failed(Attempt& attempt, const Error& error, bool may_redial) {
  may_redial &= redials_ < most_redials;
  narrate(engine_, LogLevel::debug, "{} does not lead to {}: {}", attempt.candidate.route.name,
          connection_.remote_name, error.message);
  // The right worker has said no or has broken the protocol, or may have said yes.
  const bool is_final =
      requested_ == &attempt ||
      (attempt.stage != Attempt::Stage::awaits_challenge && error.status != Status::unreachable);
  if (is_final && !may_redial) return end_connection(connection_, error);
  note_failure(attempt.candidate.transport->name(), attempt.candidate.route.name, error);
  drop(attempt);
  if (!may_redial) return try_next();
  if (attempt.stage == Attempt::Stage::tries_upgrade) {
    path_doubts_ +=
        engine_.platform.now() - attempt.trial_start < long_trial ? 1 : doubts_of_long_trial;
  }
  candidates_.insert(candidates_.begin(), attempt.candidate);
  try_next_in(first_redial_delay * (1 << redials_++));
}

void Dialer::on_frame(Attempt& attempt, ConstBytes frame) {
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
  on_attempt_failed(attempt, {Status::protocol_error, "it does not follow Keel's handshake"},
                    false);
}

void Dialer::on_challenge(Attempt& attempt, ConstBytes locators) {
  const Challenge& challenge = attempt.transcript.challenge;
  if (server_.incarnation == Token{}) {
    server_.incarnation = challenge.server;
    listener_id_ = challenge.listener_id;
    if (move_to_better_transport(attempt, locators)) return;
  } else if (server_.incarnation != challenge.server) {
    return on_refuse(attempt, {.reason = Refusal::wrong_worker});
  }
  if (engine_.platform.rdma() == nullptr ||
      attempt.candidate.transport != &engine_.platform.port_transport()) {
    return request(attempt);
  }
  if (path_doubts_ >= most_doubts) {
    return stay_on_port(attempt,
                        {Status::unreachable,
                         "the peer's device has not answered within the peer's handshake_timeout"});
  }
  if (const auto error = offer_upgrade(engine_, attempt, server_.secret)) {
    return stay_on_port(attempt, *error);
  }
  attempt.stage = Attempt::Stage::awaits_upgrade;
  keep_only(&attempt);
}

void Dialer::on_upgrade(Attempt& attempt, const Upgrade& answer, ConstBytes body) {
  if (!same_secret(answer.proof, attempt.transcript.proof(server_.secret, answer, body))) {
    return on_refuse(attempt, {.reason = Refusal::wrong_key});
  }
  attempt.stage = Attempt::Stage::tries_upgrade;
  attempt.trial_start = engine_.platform.now();
  if (const auto error = join_upgrade(attempt, answer, body)) stay_on_port(attempt, *error);
}

void Dialer::stay_on_port(Attempt& attempt, const Error& why) {
  attempt.drop_upgrade();
  last_failures_[rdma_name] = why.message;
  if (!may_carry(engine_, attempt, *attempt.candidate.transport))
    note_failure(rdma_name, rdma_name, why);
  request(attempt);
}

void Dialer::request(Attempt& attempt) {
  if (!may_carry(engine_, attempt, *attempt.candidate.transport)) {
    return on_attempt_failed(
        attempt, {Status::unreachable, "one side does not allow it (see KEEL_TRANSPORTS)"}, false);
  }
  keep_only(&attempt);
  attempt.stage = Attempt::Stage::awaits_accept;
  requested_ = &attempt;
  const Remote* remote = connection_.remote;
  ConnectRequest request{.epoch = connection_.epoch,
                         .previous_epoch = remote == nullptr ? 0 : remote->last_peer_epoch,
                         .budget_bytes = connection_.account.share()};
  request.proof = attempt.transcript.proof(server_.secret, request, greeting_);
  attempt.send(request, greeting_);
}

// Starts again on a transport that the listener prefers, with this route as the fall-back.
bool Dialer::move_to_better_transport(Attempt& attempt, ConstBytes locators) {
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
  drop(attempt);
  return true;
}

void Dialer::on_accept(Attempt& attempt, const Accept& accept) {
  if (!same_secret(accept.proof, attempt.transcript.proof(server_.secret, accept))) {
    return on_refuse(attempt, {.reason = Refusal::wrong_key});
  }
  connection_.peer_incarnation = server_.incarnation;
  connection_.transport_reason =
      explain_dialed(engine_, attempt.lane().transport_name(), last_failures_);
  open_connection(connection_, attempt.take_lane(), accept.epoch, accept.budget_bytes);
}

void Dialer::on_refuse(Attempt& attempt, const Refuse& refuse) {
  on_attempt_failed(attempt, explain(refuse), refuse.reason == Refusal::try_again);
}

}  // namespace keel::detail
