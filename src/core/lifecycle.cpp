// Carries out the link machine.
#include "core/lifecycle.hpp"

#include "base/error.hpp"
#include "core/admission.hpp"
#include "core/credits.hpp"
#include "core/dialer.hpp"
#include "core/interrupt.hpp"
#include "core/moving.hpp"
#include "core/narration.hpp"
#include "core/output.hpp"
#include "core/peer_failure.hpp"
#include "core/reconnect.hpp"
#include "core/rma_initiator.hpp"
#include "core/sending.hpp"
#include "core/waiting.hpp"

namespace keel::detail {
namespace {

using LinkState = Link::State;
using LinkEvent = Link::Event;
using LinkAction = Link::Action;

bool is_quiet(const Connection& connection) {
  const RmaInitiator* initiator = connection.initiator.get();
  const RmaTarget* target = connection.target.get();
  return connection.transfers.empty() && connection.offers.empty() &&
         (initiator == nullptr || (initiator->queue.empty() && initiator->is_settled())) &&
         (target == nullptr ||
          (target->answers.empty() && target->landing_state == RmaLanding::State::idle));
}

bool has_queued(const Connection& connection) {
  return !connection.sends.empty() ||
         (connection.initiator && !connection.initiator->queue.empty());
}

void set_error(Connection& connection, Cause cause) {
  connection.error =
      make_error(cause.status, "the endpoint to {}: {}", connection.remote_name, cause.message);
}

void report_disconnect(Connection& connection) {
  Engine& engine = connection.engine;
  if (connection.hold != Hold::released && !engine.driver.has_stopped()) {
    engine.disconnects.push_back(connection);
  }
}

void fire_offers(Connection& connection, RendezvousOffer::Event event) {
  while (!connection.offers.empty()) fire_offer(*connection.offers.front().message, event);
}

void end_receives(Connection& connection) {
  while (!connection.receives.empty()) {
    connection.gap_after = Status::ok;  // this receive reports it
    fire_receive(connection.receives.front(), Receive::Event::lost);
  }
}

void finish_waiters(Connection& connection, Operation::Kind kind, Status status) {
  for (auto next = connection.waiters.begin(); next != connection.waiters.end();) {
    Operation& waiter = *next++;
    if (waiter.kind == kind) connection.engine.requests.finish_in_turn(waiter, status);
  }
}

void drop_dialer(Connection& connection) {
  connection.connect_deadline.stop();
  if (!connection.dialer) return;
  connection.dialer->stop();
  connection.engine.retire(std::move(connection.dialer));
}

// The lane is fenced first, so that no buffer is given back while the peer can still read it.
void wind_up(Connection& connection) {
  Engine& engine = connection.engine;
  drop_dialer(connection);
  engine.listener_routes.erase({connection.peer_incarnation, connection.id});
  on_input_ended(connection);
  if (connection.lane) connection.lane->close();
  engine.retire(std::move(connection.lane));
  connection.self_lane = nullptr;
  connection.rdma_lane = nullptr;
  connection.blocked = true;
  connection.controls = {};
  engine.budgets.close(connection.account);

  while (!connection.transfers.empty()) {
    Operation& transfer = connection.transfers.front();
    if (transfer.kind == Operation::Kind::receive) {
      fire_receive(transfer, Receive::Event::lost);
    } else {
      lose_send(transfer);
    }
  }
  while (!connection.sends.empty()) lose_send(connection.sends.front());
  if (connection.initiator) lose_all(*connection.initiator);
  connection.target.reset();
  end_receives(connection);
  fire_offers(connection, RendezvousOffer::Event::lost);
  limit_trailing_offers(connection);
  finish_waiters(connection, Operation::Kind::connect, connection.error.status);
  finish_waiters(connection, Operation::Kind::close, connection.close_status());
  engine.schedule(connection);
}

void act(Connection& connection, LinkAction action) {
  switch (action) {
    case LinkAction::none:
      return;
    case LinkAction::start:
      finish_waiters(connection, Operation::Kind::connect, Status::ok);
      break;
    case LinkAction::refuse_offers:
      fire_offers(connection, RendezvousOffer::Event::closing);
      break;
    case LinkAction::end_receives:
      on_input_ended(connection);
      set_error(connection, {Status::closed, "the peer has closed it"});
      narrate(connection.engine, LogLevel::debug, "{}", connection.error.message);
      end_receives(connection);
      report_disconnect(connection);
      break;
    case LinkAction::finish:
      connection.closed_in_order = true;
      set_error(connection, {Status::closed, "it has been closed"});
      narrate(connection.engine, LogLevel::info, "{}", connection.error.message);
      return wind_up(connection);
    case LinkAction::fail:
      return wind_up(connection);
  }
  connection.engine.schedule(connection);
}

Request add_waiter(Connection& connection, Operation& waiter, const Deadline& deadline) {
  waiter.connection = &connection;
  connection.waiters.push_back(waiter);
  start_deadline(waiter, deadline);
  return waiter.handle();
}

// Called while the state is still that from before the endpoint's end.
void note_possible_losses(Connection& connection) {
  const LinkState state = connection.state;
  const Status cause = connection.error.status;
  if (Link::is_connecting(state) || state == LinkState::confirmed) return;
  if (Link::expects_messages(state) && !connection.has_all_messages) connection.gap_after = cause;
  if (connection.has_sent_eager && cause != Status::closed) connection.unconfirmed_sends = cause;
}

bool is_gone(const Connection& connection) {
  return connection.has_ended() && connection.hold == Hold::released;
}

// It is the way out of a shortage of memory, so it works without a request.
Request close_by_force(Connection& connection) {
  if (is_gone(connection) && connection.unclaimed.empty()) return Request(Status::closed);
  connection.hold = Hold::released;
  send_abort(connection);
  end_connection(connection, {Status::aborted, "it was closed by force"});
  drop_unclaimed_messages(connection);
  connection.engine.schedule(connection);
  Requests& requests = connection.engine.requests;
  Operation* close = requests.create(Operation::Kind::close);
  if (close == nullptr) return Request(Status::ok);
  requests.finish_in_turn(*close, Status::ok);
  return close->handle();
}

EndpointState public_state(const Connection& connection) {
  if (connection.state == LinkState::connecting) return EndpointState::connecting;
  if (connection.state == LinkState::open) return EndpointState::open;
  if (!connection.has_ended()) return EndpointState::closing;
  return connection.error.status == Status::closed ? EndpointState::closed : EndpointState::failed;
}

}  // namespace

void fire_link(Connection& connection, LinkEvent event) {
  if (event == LinkEvent::peer_ack && !is_quiet(connection)) {
    return fail_protocol(connection, "a CLOSE_ACK while transfers were under way");
  }
  const auto action = connection.engine.try_step<Link>(connection.state, event,
                                                       static_cast<std::uint64_t>(connection.id));
  if (action) return act(connection, *action);
  KEEL_ASSERT(event == LinkEvent::peer_close || event == LinkEvent::peer_ack);
  fail_protocol(connection, "a CLOSE or a CLOSE_ACK out of turn");
}

void open_connection(Connection& connection, std::unique_ptr<Lane> lane, std::uint64_t peer_epoch,
                     std::uint64_t budget_bytes) noexcept {
  drop_dialer(connection);
  lane->set_sink(connection);
  connection.eager_limit_bytes = lane->eager_limit_bytes();
  connection.transport_name = lane->transport_name();
  (void)try_allocating([&] { connection.remote_name = lane->remote(); });
  if (connection.initiator) attach_lane(*connection.initiator, *lane);
  connection.rdma_lane = lane->rdma();
  connection.lane = std::move(lane);
  connection.peer_epoch = peer_epoch;
  if (Remote* remote = connection.remote) {
    remote->last_peer_epoch = std::max(remote->last_peer_epoch, peer_epoch);
    connection.engine.admission->note_opened(remote->incarnation, peer_epoch);
  }
  connection.budget_bytes = budget_bytes;
  connection.silent_ticks = 0;
  if (!connection.accept_packet.empty() && try_send(connection, connection.accept_packet)) {
    connection.accept_packet = Bytes();
  }
  // With sends that wait, their turn in `progress` unblocks it.
  connection.blocked = !connection.accept_packet.empty() || has_queued(connection);
  narrate(connection.engine, LogLevel::info, "the endpoint to {} is open on {}: {}",
          connection.remote_name, connection.transport_name, connection.transport_reason);
  recall_credit_if_short(connection.engine);
  fire_link(connection, LinkEvent::connected);
}

Request post_connected(Connection& connection, const Deadline& deadline) {
  if (connection.state == LinkState::open) return Request(Status::ok);
  if (connection.state != LinkState::connecting) return Request(connection.refusal());
  Operation* waiter = connection.engine.requests.create(Operation::Kind::connect);
  if (waiter == nullptr) return Request(Status::limit_reached);
  return add_waiter(connection, *waiter, deadline);
}

Request post_close(Connection& connection, const CloseOptions& options) {
  Requests& requests = connection.engine.requests;
  if (options.force) return close_by_force(connection);
  if (is_gone(connection)) return Request(Status::closed);
  Operation* close = requests.create(Operation::Kind::close);
  if (close == nullptr) return Request(Status::limit_reached);
  const bool is_first = std::exchange(connection.hold, Hold::released) != Hold::released;
  // Nobody has been told of it, and there is nothing to deliver.
  const bool is_unused =
      connection.dialer && !connection.dialer->has_requested() && !has_queued(connection);

  if (is_unused) {
    connection.closed_in_order = true;
    end_connection(connection, {Status::closed, "it was closed before it had connected"});
  } else if (options.deadline.at <= connection.engine.requests.recent_time()) {
    give_up_at_deadline(connection);
  } else if (!connection.has_ended()) {
    if (is_first) fire_link(connection, LinkEvent::close);
    return add_waiter(connection, *close, options.deadline);
  }
  drop_trailing_offers(connection);
  requests.finish_in_turn(*close, connection.close_status());
  connection.engine.schedule(connection);
  return close->handle();
}

void advance_close(Connection& connection) {
  const auto send_when = [&](bool is_due, const Control& packet, LinkEvent event) {
    if (is_due && try_send(connection, bytes_of(packet))) fire_link(connection, event);
  };
  const LinkState& state = connection.state;
  send_when((state == LinkState::draining || state == LinkState::answering) &&
                connection.sends.empty() &&
                (!connection.initiator || has_issued_all(*connection.initiator)),
            {.type = PacketType::close}, LinkEvent::close_sent);
  send_when((state == LinkState::settling || state == LinkState::confirmed) &&
                is_quiet(connection) && connection.controls.empty(),
            {.type = PacketType::close_ack,
             .outcome = connection.dropped_unhandled_am ? Outcome::no_handler : Outcome::done},
            LinkEvent::ack_sent);
}

void end_connection(Connection& connection, Cause cause) noexcept {
  if (connection.has_ended()) return;
  Engine& engine = connection.engine;
  const bool was_reported = !Link::expects_messages(connection.state);
  set_error(connection, cause);
  note_possible_losses(connection);
  fire_link(connection, LinkEvent::lost);
  pass_failure_on(connection);
  if (!was_reported && cause.status != Status::closed) report_disconnect(connection);

  const Status status = connection.error.status;
  const bool is_unusual = status == Status::protocol_error || status == Status::limit_reached;
  narrate(engine, is_unusual ? LogLevel::warning : LogLevel::info, "{} ({})",
          connection.error.message, to_string(status));
  if (status == Status::closed || status == Status::aborted) return;
  ++engine.counters.endpoints_failed;
  if (status == Status::protocol_error) ++engine.counters.protocol_errors;
}

// A peer may leave as soon as it has sent CLOSE. If nothing is cut short, that is no failure.
void on_lane_failure(Connection& connection, const Error& failure) {
  if (failure.status == Status::peer_failed && !Link::expects_messages(connection.state) &&
      is_quiet(connection)) {
    return end_connection(connection, {Status::closed, "the peer has closed it and left"});
  }
  end_connection(connection, failure);
}

void on_withdrawn(Connection& connection) {
  // Through the address table, messages may have been sent on it that are now lost.
  const bool is_unknown = connection.hold == Hold::none && connection.peer() == Peer::none;
  if (is_unknown && connection.receives.empty() && connection.sends.empty() &&
      is_quiet(connection)) {
    connection.hold = Hold::released;
    return end_connection(connection, {Status::closed, "the peer has withdrawn it"});
  }
  end_connection(connection, {Status::peer_failed, "the peer has withdrawn it; connect again"});
}

void give_up_at_deadline(Connection& connection) {
  send_abort(connection);
  end_connection(connection, {Status::timed_out, "it was given up when a deadline passed"});
}

void fail_protocol(Connection& connection, std::string_view what) {
  end_connection(connection, make_error(Status::protocol_error, "the peer sent {}", what));
}

void fail_out_of_memory(Connection& connection) noexcept {
  end_connection(connection, out_of_memory());
}

void free_if_unused(Connection& connection) {
  drop_trailing_offers(connection);
  const Remote* remote = connection.remote;
  const bool is_in_table = remote != nullptr && remote->current == &connection &&
                           remote->entry_count > 0 && connection.hold != Hold::released;
  if (connection.hold == Hold::held || is_in_table || connection.message_count > 0 ||
      is_listed<Unreported>(connection))
    return;
  Engine& engine = connection.engine;
  if (connection.initiator) engine.unflushed_error.note(connection.initiator->first_error);
  engine.directory.detach(connection);
  engine.connections.destroy(connection);
}

EndpointInfo describe(const Connection& connection) {
  return {connection.id,
          connection.peer(),
          public_state(connection),
          connection.transport_name,
          connection.remote_name,
          connection.eager_limit_bytes,
          connection.error,
          connection.transport_reason,
          connection.is_shared};
}

EndpointInfo describe_for_handler(const Connection& connection) noexcept {
  EndpointInfo info{.endpoint = connection.id,
                    .peer = connection.peer(),
                    .state = public_state(connection),
                    .transport = connection.transport_name,
                    .eager_limit_bytes = connection.eager_limit_bytes,
                    .error = without_text(connection.error.status),
                    .shared = connection.is_shared};
  (void)try_allocating([&] { info = describe(connection); });
  return info;
}

}  // namespace keel::detail
