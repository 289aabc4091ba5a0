// Carries out the link machine.
#include "core/endpoint/lifecycle.hpp"

#include "base/error.hpp"
#include "core/diag/log.hpp"
#include "core/endpoint/channel.hpp"
#include "core/endpoint/credits.hpp"
#include "core/endpoint/peer_failure.hpp"
#include "core/endpoint/rma_initiator.hpp"
#include "core/endpoint/rndv_receive.hpp"
#include "core/endpoint/sending.hpp"
#include "core/endpoint/unexpected.hpp"
#include "core/progress/cancel.hpp"
#include "core/wireup/acceptor.hpp"
#include "core/wireup/connector.hpp"
#include "core/wireup/reconnect.hpp"

namespace keel::detail {
namespace {

using LinkState = Link::State;
using LinkEvent = Link::Event;
using LinkAction = Link::Action;

bool is_quiet(const EndpointImpl& endpoint) {
  const RmaInitiator* initiator = endpoint.initiator.get();
  const RmaTarget* target = endpoint.target.get();
  return endpoint.transfers.empty() && endpoint.offers.empty() &&
         (initiator == nullptr || (initiator->queue.empty() && initiator->is_settled())) &&
         (target == nullptr ||
          (target->answers.empty() && target->landing_state == RmaLanding::State::idle));
}

bool has_queued(const EndpointImpl& endpoint) {
  return !endpoint.sends.empty() || (endpoint.initiator && !endpoint.initiator->queue.empty());
}

void set_error(EndpointImpl& endpoint, Cause cause) {
  endpoint.error =
      make_error(cause.status, "the endpoint to {}: {}", endpoint.remote_name, cause.message);
}

void report_disconnect(EndpointImpl& endpoint) {
  WorkerImpl& worker = endpoint.worker;
  if (endpoint.hold != Hold::released && !worker.loop.has_stopped()) {
    worker.disconnects.push_back(endpoint);
  }
}

void fire_offers(EndpointImpl& endpoint, RendezvousOffer::Event event) {
  while (!endpoint.offers.empty()) fire_offer(*endpoint.offers.front().message, event);
}

void end_receives(EndpointImpl& endpoint) {
  while (!endpoint.receives.empty()) {
    endpoint.gap_after = Status::ok;  // this receive reports it
    fire_receive(endpoint.receives.front(), Receive::Event::lost);
  }
}

void finish_waiters(EndpointImpl& endpoint, RequestImpl::Kind kind, Status status) {
  for (auto next = endpoint.waiters.begin(); next != endpoint.waiters.end();) {
    RequestImpl& waiter = *next++;
    if (waiter.kind == kind) endpoint.worker.requests.finish_in_turn(waiter, status);
  }
}

void drop_dialer(EndpointImpl& endpoint) {
  endpoint.connect_deadline.stop();
  if (!endpoint.connector) return;
  endpoint.connector->stop();
  endpoint.worker.retire(std::move(endpoint.connector));
}

// The lane is fenced first, so that no buffer is given back while the peer can still read it.
void wind_up(EndpointImpl& endpoint) {
  WorkerImpl& worker = endpoint.worker;
  drop_dialer(endpoint);
  worker.listener_routes.erase({endpoint.peer_incarnation, endpoint.id});
  on_input_ended(endpoint);
  if (endpoint.lane) endpoint.lane->close();
  worker.retire(std::move(endpoint.lane));
  endpoint.self_lane = nullptr;
  endpoint.rdma_lane = nullptr;
  endpoint.blocked = true;
  endpoint.controls = {};
  worker.budgets.close(endpoint.account);

  while (!endpoint.transfers.empty()) {
    RequestImpl& transfer = endpoint.transfers.front();
    if (transfer.kind == RequestImpl::Kind::receive) {
      fire_receive(transfer, Receive::Event::lost);
    } else {
      lose_send(transfer);
    }
  }
  while (!endpoint.sends.empty()) lose_send(endpoint.sends.front());
  if (endpoint.initiator) lose_all(*endpoint.initiator);
  endpoint.target.reset();
  end_receives(endpoint);
  fire_offers(endpoint, RendezvousOffer::Event::lost);
  limit_trailing_offers(endpoint);
  finish_waiters(endpoint, RequestImpl::Kind::connect, endpoint.error.status);
  finish_waiters(endpoint, RequestImpl::Kind::close, endpoint.close_status());
  worker.schedule(endpoint);
}

void act(EndpointImpl& endpoint, LinkAction action) {
  switch (action) {
    case LinkAction::none:
      return;
    case LinkAction::start:
      finish_waiters(endpoint, RequestImpl::Kind::connect, Status::ok);
      break;
    case LinkAction::refuse_offers:
      fire_offers(endpoint, RendezvousOffer::Event::closing);
      break;
    case LinkAction::end_receives:
      on_input_ended(endpoint);
      set_error(endpoint, {Status::closed, "the peer has closed it"});
      log_event(endpoint.worker, LogLevel::debug, "{}", endpoint.error.message);
      end_receives(endpoint);
      report_disconnect(endpoint);
      break;
    case LinkAction::finish:
      endpoint.closed_in_order = true;
      set_error(endpoint, {Status::closed, "it has been closed"});
      log_event(endpoint.worker, LogLevel::info, "{}", endpoint.error.message);
      return wind_up(endpoint);
    case LinkAction::fail:
      return wind_up(endpoint);
  }
  endpoint.worker.schedule(endpoint);
}

Request add_waiter(EndpointImpl& endpoint, RequestImpl& waiter, const Deadline& deadline) {
  waiter.endpoint = &endpoint;
  endpoint.waiters.push_back(waiter);
  start_deadline(waiter, deadline);
  return waiter.handle();
}

// Called while the state is still that from before the endpoint's end.
void note_possible_losses(EndpointImpl& endpoint) {
  const LinkState state = endpoint.state;
  const Status cause = endpoint.error.status;
  if (Link::is_connecting(state) || state == LinkState::confirmed) return;
  if (Link::expects_messages(state) && !endpoint.has_all_messages) endpoint.gap_after = cause;
  if (endpoint.has_sent_eager && cause != Status::closed) endpoint.unconfirmed_sends = cause;
}

bool is_gone(const EndpointImpl& endpoint) {
  return endpoint.has_ended() && endpoint.hold == Hold::released;
}

// It is the way out of a shortage of memory, so it works without a request.
Request close_by_force(EndpointImpl& endpoint) {
  if (is_gone(endpoint) && endpoint.unclaimed.empty()) return Request(Status::closed);
  endpoint.hold = Hold::released;
  send_abort(endpoint);
  end_endpoint(endpoint, {Status::aborted, "it was closed by force"});
  drop_unclaimed_messages(endpoint);
  endpoint.worker.schedule(endpoint);
  Requests& requests = endpoint.worker.requests;
  RequestImpl* close = requests.create(RequestImpl::Kind::close);
  if (close == nullptr) return Request(Status::ok);
  requests.finish_in_turn(*close, Status::ok);
  return close->handle();
}

EndpointState public_state(const EndpointImpl& endpoint) {
  if (endpoint.state == LinkState::connecting) return EndpointState::connecting;
  if (endpoint.state == LinkState::open) return EndpointState::open;
  if (!endpoint.has_ended()) return EndpointState::closing;
  return endpoint.error.status == Status::closed ? EndpointState::closed : EndpointState::failed;
}

}  // namespace

void fire_link(EndpointImpl& endpoint, LinkEvent event) {
  if (event == LinkEvent::peer_ack && !is_quiet(endpoint)) {
    return fail_protocol(endpoint, "a CLOSE_ACK while transfers were under way");
  }
  const auto action = endpoint.worker.try_step<Link>(endpoint.state, event,
                                                     static_cast<std::uint64_t>(endpoint.id));
  if (action) return act(endpoint, *action);
  KEEL_ASSERT(event == LinkEvent::peer_close || event == LinkEvent::peer_ack);
  fail_protocol(endpoint, "a CLOSE or a CLOSE_ACK out of turn");
}

void open_endpoint(EndpointImpl& endpoint, std::unique_ptr<Lane> lane, std::uint64_t peer_epoch,
                   std::uint64_t budget_bytes) noexcept {
  drop_dialer(endpoint);
  lane->set_sink(endpoint);
  endpoint.eager_limit_bytes = lane->capabilities().eager_limit_bytes;
  endpoint.transport_name = lane->transport_name();
  (void)try_allocating([&] { endpoint.remote_name = lane->remote(); });
  if (endpoint.initiator) attach_lane(*endpoint.initiator, *lane);
  endpoint.rdma_lane = lane->capabilities().has_rdma ? lane.get() : nullptr;
  endpoint.lane = std::move(lane);
  endpoint.peer_epoch = peer_epoch;
  if (RemoteWorker* remote = endpoint.remote) {
    remote->last_peer_epoch = std::max(remote->last_peer_epoch, peer_epoch);
    endpoint.worker.acceptor->note_opened(remote->incarnation, peer_epoch);
  }
  endpoint.budget_bytes = budget_bytes;
  endpoint.silent_ticks = 0;
  if (!endpoint.accept_packet.empty() && try_send(endpoint, endpoint.accept_packet)) {
    endpoint.accept_packet = Bytes();
  }
  // With sends that wait, their turn in `progress` unblocks it.
  endpoint.blocked = !endpoint.accept_packet.empty() || has_queued(endpoint);
  log_event(endpoint.worker, LogLevel::info, "the endpoint to {} is open on {}: {}",
            endpoint.remote_name, endpoint.transport_name, endpoint.transport_reason);
  recall_credit_if_short(endpoint.worker);
  fire_link(endpoint, LinkEvent::connected);
}

Request post_connected(EndpointImpl& endpoint, const Deadline& deadline) {
  if (endpoint.state == LinkState::open) return Request(Status::ok);
  if (endpoint.state != LinkState::connecting) return Request(endpoint.refusal());
  RequestImpl* waiter = endpoint.worker.requests.create(RequestImpl::Kind::connect);
  if (waiter == nullptr) return Request(Status::limit_reached);
  return add_waiter(endpoint, *waiter, deadline);
}

Request post_close(EndpointImpl& endpoint, const CloseOptions& options) {
  Requests& requests = endpoint.worker.requests;
  if (options.force) return close_by_force(endpoint);
  if (is_gone(endpoint)) return Request(Status::closed);
  RequestImpl* close = requests.create(RequestImpl::Kind::close);
  if (close == nullptr) return Request(Status::limit_reached);
  const bool is_first = std::exchange(endpoint.hold, Hold::released) != Hold::released;
  // Nobody has been told of it, and there is nothing to deliver.
  const bool is_unused =
      endpoint.connector && !endpoint.connector->has_requested() && !has_queued(endpoint);

  if (is_unused) {
    endpoint.closed_in_order = true;
    end_endpoint(endpoint, {Status::closed, "it was closed before it had connected"});
  } else if (options.deadline.at <= endpoint.worker.requests.recent_time()) {
    give_up_at_deadline(endpoint);
  } else if (!endpoint.has_ended()) {
    if (is_first) fire_link(endpoint, LinkEvent::close);
    return add_waiter(endpoint, *close, options.deadline);
  }
  drop_trailing_offers(endpoint);
  requests.finish_in_turn(*close, endpoint.close_status());
  endpoint.worker.schedule(endpoint);
  return close->handle();
}

void advance_close(EndpointImpl& endpoint) {
  const auto send_when = [&](bool is_due, const Control& packet, LinkEvent event) {
    if (is_due && try_send(endpoint, bytes_of(packet))) fire_link(endpoint, event);
  };
  const LinkState& state = endpoint.state;
  send_when((state == LinkState::draining || state == LinkState::answering) &&
                endpoint.sends.empty() &&
                (!endpoint.initiator || has_issued_all(*endpoint.initiator)),
            {.type = PacketType::close}, LinkEvent::close_sent);
  send_when((state == LinkState::settling || state == LinkState::confirmed) && is_quiet(endpoint) &&
                endpoint.controls.empty(),
            {.type = PacketType::close_ack,
             .outcome = endpoint.dropped_unhandled_am ? Outcome::no_handler : Outcome::done},
            LinkEvent::ack_sent);
}

void end_endpoint(EndpointImpl& endpoint, Cause cause) noexcept {
  if (endpoint.has_ended()) return;
  WorkerImpl& worker = endpoint.worker;
  const bool was_reported = !Link::expects_messages(endpoint.state);
  set_error(endpoint, cause);
  note_possible_losses(endpoint);
  fire_link(endpoint, LinkEvent::lost);
  pass_failure_on(endpoint);
  if (!was_reported && cause.status != Status::closed) report_disconnect(endpoint);

  const Status status = endpoint.error.status;
  const bool is_unusual = status == Status::protocol_error || status == Status::limit_reached;
  log_event(worker, is_unusual ? LogLevel::warning : LogLevel::info, "{} ({})",
            endpoint.error.message, to_string(status));
  if (status == Status::closed || status == Status::aborted) return;
  ++worker.counters.endpoints_failed;
  if (status == Status::protocol_error) ++worker.counters.protocol_errors;
}

// A peer may leave as soon as it has sent CLOSE. If nothing is cut short, that is no failure.
void on_lane_failure(EndpointImpl& endpoint, const Error& failure) {
  if (failure.status == Status::peer_failed && !Link::expects_messages(endpoint.state) &&
      is_quiet(endpoint)) {
    return end_endpoint(endpoint, {Status::closed, "the peer has closed it and left"});
  }
  end_endpoint(endpoint, failure);
}

void on_withdrawn(EndpointImpl& endpoint) {
  // Through the address table, messages may have been sent on it that are now lost.
  const bool is_unknown = endpoint.hold == Hold::none && endpoint.peer() == Peer::none;
  if (is_unknown && endpoint.receives.empty() && endpoint.sends.empty() && is_quiet(endpoint)) {
    endpoint.hold = Hold::released;
    return end_endpoint(endpoint, {Status::closed, "the peer has withdrawn it"});
  }
  end_endpoint(endpoint, {Status::peer_failed, "the peer has withdrawn it; connect again"});
}

void give_up_at_deadline(EndpointImpl& endpoint) {
  send_abort(endpoint);
  end_endpoint(endpoint, {Status::timed_out, "it was given up when a deadline passed"});
}

void fail_protocol(EndpointImpl& endpoint, std::string_view what) {
  end_endpoint(endpoint, make_error(Status::protocol_error, "the peer sent {}", what));
}

void fail_out_of_memory(EndpointImpl& endpoint) noexcept {
  end_endpoint(endpoint, out_of_memory());
}

void free_if_unused(EndpointImpl& endpoint) {
  drop_trailing_offers(endpoint);
  const RemoteWorker* remote = endpoint.remote;
  const bool is_in_table = remote != nullptr && remote->current == &endpoint &&
                           remote->entry_count > 0 && endpoint.hold != Hold::released;
  if (endpoint.hold == Hold::held || is_in_table || endpoint.message_count > 0 ||
      is_listed<Unreported>(endpoint))
    return;
  WorkerImpl& worker = endpoint.worker;
  if (endpoint.initiator) worker.unflushed_error.note(endpoint.initiator->first_error);
  worker.address_table.detach(endpoint);
  worker.endpoints.destroy(endpoint);
}

EndpointInfo describe(const EndpointImpl& endpoint) {
  return {endpoint.id,
          endpoint.peer(),
          public_state(endpoint),
          endpoint.transport_name,
          endpoint.remote_name,
          endpoint.eager_limit_bytes,
          endpoint.error,
          endpoint.transport_reason,
          endpoint.is_shared};
}

EndpointInfo describe_for_handler(const EndpointImpl& endpoint) noexcept {
  EndpointInfo info{.endpoint = endpoint.id,
                    .peer = endpoint.peer(),
                    .state = public_state(endpoint),
                    .transport = endpoint.transport_name,
                    .eager_limit_bytes = endpoint.eager_limit_bytes,
                    .error = without_text(endpoint.error.status),
                    .shared = endpoint.is_shared};
  (void)try_allocating([&] { info = describe(endpoint); });
  return info;
}

}  // namespace keel::detail
