// Orders an endpoint's routes, and decides which to dial, when, and when to give up.
#include "core/wireup/connector.hpp"

#include <algorithm>

#include "core/wireup/acceptor.hpp"
#include "core/wireup/reconnect.hpp"
#include "core/wireup/wireup.hpp"
#include "util/scope.hpp"

namespace keel::detail {
namespace {

// How long a route is tried alone before the same transport's next route is dialled too.
constexpr std::chrono::milliseconds head_start{50};
// The delay doubles with each redial, up to `most_redial_doublings` times.
constexpr std::chrono::milliseconds first_redial_delay{1};
constexpr int most_redial_doublings = 8;

}  // namespace

Connector::Connector(Wireup& wireup, WorkerEndpoint& endpoint)
    : endpoint_(endpoint), wireup_(wireup) {}

Connector::~Connector() = default;

bool Connector::has_requested() const noexcept {
  return may_be_accepted_ || (!attempts_.empty() && attempts_.front()->has_requested());
}

bool Connector::try_open_early() {
  if (attempts_.size() != 1) return false;
  Attempt& attempt = *attempts_.front();
  if (!attempt.candidate.transport->capabilities().has_early_data) return false;
  if (attempt.state() == Attempt::State::hello_sent) attempt.request_early();
  if (!attempt.has_requested() || attempt.has_unsent() || !attempt.lane().open_early())
    return false;
  endpoint_.channel().open_early(attempt.lane());
  return attempt.has_early_data = true;
}

Token Connector::prepare_bond() {
  if (bond_) return bond_nonce_;
  bond_nonce_ = wireup_.platform.random_value<Token>();
  bond_ = std::make_unique<WorkerBond>(wireup_, BondKeys(server_.secret, bond_nonce_, true), true);
  bond_->publish();
  return bond_nonce_;
}

void Connector::note_progress() noexcept {
  endpoint_.channel().note_peer_progress();
  if (queue_) ++(*queue_)->second.progress;
}

void Connector::excuse_silence() noexcept {
  Channel& channel = endpoint_.channel();
  // A lookup and the test of an upgraded lane ask nothing of the peer, and end by themselves.
  const bool is_resolving = lookup_ && !queue_;
  if (is_resolving || (!attempts_.empty() && attempts_.front()->state() == Attempt::State::testing))
    note_progress();
  if (queue_) {
    const std::uint64_t progress = (*queue_)->second.progress;
    if (std::exchange(queue_progress_seen_, progress) != progress) channel.note_peer_progress();
  }
  if (!awaits_turn_) return;
  // The peer has been silent for no longer than on the endpoint that holds this one up.
  RemoteWorker& remote = *endpoint_.remote();
  channel.limit_silence_to(remote.connecting.front().endpoint_.channel());
  if (has_delivering_endpoint(remote)) channel.limit_silence_to(remote.opened.back().channel());
}

bool Connector::is_for_this_worker() const noexcept {
  return server_.incarnation == wireup_.identity.incarnation;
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
  const auto known = wireup_.listener_routes.lower_bound({server_.incarnation, Endpoint{}});
  if (known != wireup_.listener_routes.end() && known->first.first == server_.incarnation) {
    merged.insert(merged.begin(), {&wireup_.platform.port_transport(), known->second});
  }
  for (const Candidate& older : candidates_) {
    if (std::ranges::none_of(merged, [&](const Candidate& each) { return is_same(each, older); })) {
      merged.push_back(older);
    }
  }
  for (const auto& attempt : attempts_) {
    std::erase_if(merged, [&](const Candidate& each) { return is_same(each, attempt->candidate); });
  }
  const auto transports = wireup_.platform.transports();
  std::ranges::stable_sort(merged, {}, [&](const Candidate& each) {
    return std::ranges::find(transports, each.transport) - transports.begin();
  });
  candidates_ = std::move(merged);
}

void Connector::dial_worker() noexcept {
  endpoint_.remote()->connecting.push_back(*this);
  awaits_turn_ = true;
  try_next_or_fail();
}

void Connector::resume(const WorkerEndpoint& other) noexcept {
  if (!awaits_turn_) return;
  endpoint_.channel().limit_silence_to(other.channel());
  try_next_in(Duration());
}

void Connector::try_also(const UnpackedAddress& address) noexcept {
  const bool has_found_peer = !attempts_.empty() &&
                              attempts_.front()->state() != Attempt::State::hello_sent &&
                              attempts_.front()->state() != Attempt::State::requested_early;
  if (has_found_peer || may_be_accepted_ || address.locators == locators_) return;
  endpoint_.fail_if_out_of_memory([&] {
    add_routes(address);
    if (!awaits_turn_) try_next();
  });
}

void Connector::connect_self() {
  WorkerEndpoint& endpoint = endpoint_;
  auto lane = make_loopback_lane([&endpoint] { endpoint.schedule(); });
  endpoint.open({.lane = std::move(lane),
                 .peer_incarnation = wireup_.identity.incarnation,
                 .peer_context = wireup_.context.regions.incarnation(),
                 .peer_epoch = endpoint.epoch(),
                 .credit_bytes = endpoint.initial_credit(),
                 .transport_reason = "the peer is this worker"});
}

std::optional<Error> Connector::dial_listener(std::string_view host_port,
                                              const ConnectOptions& options) {
  server_.secret = secret_of_key(options.key);
  append(greeting_, options.greeting);
  auto lookup = wireup_.platform.port_transport().resolve(
      host_port, [this](const Result<std::vector<Route>>& routes) {
        endpoint_.fail_if_out_of_memory([&] { on_resolved(routes); });
      });
  if (!lookup) return lookup.error();
  lookup_ = std::move(lookup).value();
  return std::nullopt;
}

void Connector::on_resolved(const Result<std::vector<Route>>& routes) {
  if (!routes) return endpoint_.end(routes.error());
  for (const Route& route : routes.value()) {
    candidates_.push_back({&wireup_.platform.port_transport(), route});
  }
  queue_ = wireup_.connect_queues.try_emplace(endpoint_.remote_name()).first;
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
  ConnectQueue& queue = (*queue_)->second;
  --(has_applied_ ? queue.applied : queue.under_way);
  start_waiting_dialers(ConnectQueue::most_under_way);
  if (queue.under_way + queue.applied == 0) wireup_.connect_queues.erase(*queue_);
}

// The server may answer none until it has heard from all.
void Connector::note_applied() {
  if (std::exchange(has_applied_, true)) return;
  ConnectQueue& queue = (*queue_)->second;
  --queue.under_way;
  ++queue.applied;
  start_waiting_dialers(ConnectQueue::most_under_way);
}

// An admission lasts only as long as its connection, so a new one applies again.
void Connector::forget_admission() noexcept {
  server_ = {.secret = std::exchange(deferring_listener_, std::nullopt)->secret};
  listener_id_ = 0;
  may_be_accepted_ = false;
  if (bond_) bond_->close();
  wireup_.loop.retire(std::move(bond_));
}

std::vector<Connector::Candidate> Connector::candidates_for(const std::vector<Locator>& locators) {
  std::vector<Candidate> candidates;
  for (Transport* transport : wireup_.platform.transports()) {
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
    const RemoteWorker& remote = *endpoint_.remote();
    if (&remote.connecting.front() != this || has_delivering_endpoint(remote)) return;
    awaits_turn_ = false;
    if (is_for_this_worker()) return connect_self();
  }
  // The server may accept an early REQUEST at any moment, so no other lane may race with it.
  if (!attempts_.empty() && attempts_.front()->has_requested()) return;
  while (!candidates_.empty()) {
    if (!attempts_.empty() && attempts_.front()->candidate.transport != candidates_[0].transport) {
      return;
    }
    const Candidate candidate = std::move(candidates_.front());
    candidates_.erase(candidates_.begin());
    if (standby_ && standby_->candidate.transport == candidate.transport) {
      Attempt& attempt = *attempts_.emplace_back(std::move(standby_));
      attempt.fire(Attempt::Event::resumed);
      return attempt.choose_lane();
    }
    if (!start_attempt(candidate)) continue;
    if (!candidates_.empty() && candidates_.front().transport == candidate.transport) {
      try_next_in(head_start);
    }
    return;
  }
  if (!attempts_.empty()) return;
  // The queued connectors all dial now. Otherwise each batch would time out after the one before.
  if (queue_) start_waiting_dialers(SIZE_MAX);
  endpoint_.end(make_error(failure_.status, "cannot connect ({})", failure_.message));
}

void Connector::try_next_or_fail() noexcept {
  endpoint_.fail_if_out_of_memory([this] { try_next(); });
}

void Connector::try_next_in(Duration delay) {
  wireup_.runtime.start_timer<&Connector::try_next_or_fail>(next_try_, delay, *this);
}

bool Connector::start_attempt(const Candidate& candidate) {
  wireup_.runtime.log(LogLevel::debug, "tries {} for {}", candidate.route.name,
                      endpoint_.remote_name());
  attempts_.reserve(attempts_.size() + 1);
  if (deferring_listener_ && candidate.transport == &wireup_.platform.port_transport())
    forget_admission();
  auto lane = candidate.transport->connect(candidate.route);
  if (!lane) {
    note_failure(candidate.transport->name(), candidate.route.name, lane.error());
    return false;
  }
  // If no attempt takes the lane, it still may not be destroyed inside a poll.
  const ScopeExit retire_if_left([&] {
    if (lane.value()) lane.value()->close();
    wireup_.loop.retire(std::move(lane.value()));
  });
  Attempt& attempt = *attempts_.emplace_back(
      std::make_unique<Attempt>(*this, Candidate(candidate), std::move(lane.value())));
  attempt.send_hello();
  return true;
}

void Connector::drop(Attempt& attempt) {
  const auto position =
      std::ranges::find_if(attempts_, [&](const auto& each) { return each.get() == &attempt; });
  retire(std::move(*position));
  attempts_.erase(position);
  // The peer's own REQUEST may have been parked behind this attempt's.
  wireup_.acceptor->resume_parked(server_.incarnation);
}

void Connector::retire(std::unique_ptr<Attempt> attempt) noexcept {
  attempt->end_early();
  if (attempt->state() != Attempt::State::done) attempt->fire(Attempt::Event::lost);
  attempt->close();
  wireup_.loop.retire(std::move(attempt));
}

void Connector::drop_standby() noexcept {
  if (standby_) retire(std::move(standby_));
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
  if (attempts_.empty()) return;
  Attempt& attempt = *attempts_.front();
  attempt.end_early();
  if (!attempt.has_requested() || attempt.has_unsent()) return;
  attempt.send(Refuse{.reason = Refusal::duplicate});
}

void Connector::finish_by(TimePoint deadline) noexcept {
  if (deadline >= deadline_) return;
  deadline_ = deadline;
  deadline_timer_.start<&Connector::on_deadline>(wireup_.runtime.timers, deadline, *this);
}

void Connector::stop() {
  deadline_timer_.stop();
  lookup_.reset();
  keep_only(nullptr);
  if (bond_) bond_->close();
  if (queue_) leave_queue();
  queue_.reset();
  if (!is_listed<Connector>(*this)) return;
  unlist<Connector>(*this);
  List<Connector>& connecting = endpoint_.remote()->connecting;
  if (!connecting.empty()) connecting.front().resume(endpoint_);
}

void Connector::note_failure(std::string_view transport, std::string_view where,
                             const Error& error) {
  constexpr std::size_t longest_message = 2000;
  last_failures_[transport] = error.message;
  // These statuses tell the user more than `unreachable` does.
  if (error.status == Status::limit_reached || error.status == Status::unsupported) {
    failure_.status = error.status;
  }
  const std::string line = fmt::format("{}: {}", where, error.message);
  std::string& lines = failure_.message;
  if (lines.size() > longest_message || lines.find(line) != std::string::npos) return;
  lines += (lines.empty() ? "" : "; ") + line;
}

// A new lane might lead to another endpoint of the peer's than the one that has the early data.
bool Connector::drop_failed(Attempt& attempt, const Error& error) {
  drop(attempt);
  if (!endpoint_.was_early_data_claimed()) return true;
  endpoint_.end({Status::peer_failed, error.message});
  return false;
}

void Connector::skip_route(Attempt& attempt, const Error& error) {
  wireup_.runtime.log(LogLevel::debug, "{} does not lead to {}: {}", attempt.candidate.route.name,
                      endpoint_.remote_name(), error.message);
  note_failure(attempt.candidate.transport->name(), attempt.candidate.route.name, error);
  if (drop_failed(attempt, error)) try_next();
}

void Connector::redial(Attempt& attempt, const Error& error) {
  wireup_.runtime.log(LogLevel::debug, "tries {} again for {}: {}", attempt.candidate.route.name,
                      endpoint_.remote_name(), error.message);
  candidates_.insert(candidates_.begin(), attempt.candidate);
  // The nonce serves as jitter, so that many clients do not redial at once. The delay counts from
  // the last dial, so that a worker which seldom calls `progress` can redial in this same call.
  const Duration longest = first_redial_delay * (1 << redials_);
  const Duration jitter = longest * std::to_integer<int>(attempt.transcript.hello.nonce[0]) / 512;
  const Duration delay = longest - jitter - (wireup_.platform.now() - attempt.start);
  redials_ = std::min(redials_ + 1, most_redial_doublings);
  if (!drop_failed(attempt, error)) return;
  if (delay <= Duration::zero()) return try_next();
  try_next_in(delay);
}

// Dials a transport that the listener prefers, and keeps `attempt` as the standby.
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

}  // namespace keel::detail
