// Deferred listeners. The listener's worker hands a client's connection over to the context, and
// the worker that answers adopts it. For a client that it accepts, that worker makes a *ticket*: a
// listener with no port, whose ordinary handshake opens the endpoint that the program already has.
#include "core/wireup/acceptor.hpp"
#include "core/wireup/wireup.hpp"
#include "util/scope.hpp"

namespace keel::detail {
namespace {

Error no_connection_request() {
  return {Status::invalid_argument, "that is no open connection request of this context"};
}

}  // namespace

void Acceptor::PendingConnection::on_application(ConstBytes frame) {
  Application application;
  Reader reader(frame);
  if (!reader.read(application) || reader.rest().size() > max_greeting_bytes ||
      (transcript.challenge.flags & Challenge::is_deferred) == 0) {
    return turn_away(std::nullopt);
  }
  const Bytes greeting(reader.rest().begin(), reader.rest().end());
  if (!same_secret(application.proof, transcript.proof(secret_, application, greeting)))
    return turn_away(Refusal::wrong_key);
  const ListenerImpl* listener = acceptor_.listeners_.find(listener_);
  if (listener == nullptr) return refuse(Refusal::rejected);

  const std::string remote = lane().remote();
  const std::size_t limit =
      std::min(wireup_.runtime.config.pending_connections, wireup_.platform.pending_room());
  bool is_detached = false;
  const ConnectionRequest request = wireup_.context.connection_requests.add(limit, [&] {
    WaitingClient client{nullptr, transcript, secret_, remote};
    client.connection = lane().detach();
    is_detached = client.connection != nullptr;
    return client;
  });
  if (request == ConnectionRequest::none) return refuse(Refusal::try_again);
  if (!is_detached) {
    (void)wireup_.context.connection_requests.take(request);
    return drop();
  }
  drop(Event::handed_over);
  bool is_kept = false;
  wireup_.runtime.call_user([&, handler = listener->handler.get()] {
    is_kept = handler->value({.remote = remote, .greeting = greeting, .request = request});
  });
  // With no memory for the answer, the client finds its connection closed, and applies again.
  if (is_kept ||
      (!wireup_.loop.has_stopped() && try_allocating([&] { acceptor_.reject(request, {}); }))) {
    return;
  }
  (void)wireup_.context.connection_requests.take(request);
}

// The program has decided on this client, so it gets neither a time limit nor an eviction.
Result<Acceptor::PendingConnection*> Acceptor::adopt(WaitingClient& client, Listener listener) {
  PortTransport& transport = wireup_.platform.port_transport();
  auto lane = transport.adopt(std::move(client.connection));
  if (!lane) return lane.error();
  // If no pending connection takes the lane, it still may not be destroyed inside a poll.
  const ScopeExit retire_if_left([&] {
    if (lane.value()) lane.value()->close();
    wireup_.loop.retire(std::move(lane.value()));
  });
  PendingConnection& pending = pending_.add(
      std::make_unique<PendingConnection>(*this, std::move(lane.value()), transport, listener));
  pending_.move(pending, EvictionClass::parked);
  return &pending;
}

Result<Endpoint> Acceptor::accept(ConnectionRequest request, ConstBytes reply) {
  if (auto error = check_greeting(reply, "a reply")) return std::move(*error);
  const auto better = serve(&wireup_.platform.port_transport());
  if (!better) return better.error();
  std::optional<WaitingClient> client = wireup_.context.connection_requests.take(request);
  if (!client) return no_connection_request();
  WorkerEndpoint* endpoint = wireup_.create_endpoint();
  if (endpoint == nullptr) return too_many_endpoints();
  ListenerImpl* listener = nullptr;
  bool is_answered = false;
  const ScopeExit undo_if_failed([&] {
    if (is_answered) return;
    if (listener != nullptr) listeners_.destroy(*listener);
    endpoint->release({Status::aborted, "it could not be set up"});
  });
  listener = listeners_.create();
  if (listener == nullptr) return too_many_endpoints();
  endpoint->set_remote_name(client->remote);
  listener->secret = client->transcript.admission_secret(client->secret);
  listener->ticket = {client->transcript.hello.client, endpoint->id};
  append_locators(listener->better_locators, better.value());
  const Result<PendingConnection*> pending = adopt(*client, listener->id);
  if (!pending) return pending.error();
  pending.value()->answer(*client, reply);
  is_answered = true;
  endpoint->set_hold(Hold::held);
  return endpoint->id;
}

Status Acceptor::reject(ConnectionRequest request, std::string_view reason) {
  const ConstBytes text = std::as_bytes(std::span(reason));
  if (check_greeting(text, "a reason")) return Status::invalid_argument;
  std::optional<WaitingClient> client = wireup_.context.connection_requests.take(request);
  if (!client) return Status::invalid_argument;
  const Result<PendingConnection*> pending = adopt(*client, Listener::none);
  if (pending) pending.value()->answer(*client, text);
  return pending.status();
}

void Acceptor::PendingConnection::answer(const WaitingClient& client, ConstBytes text) {
  ListenerImpl* listener = acceptor_.listeners_.find(listener_);
  Admission admission{.is_accepted = listener != nullptr ? std::uint8_t{1} : std::uint8_t{0}};
  admission.proof = client.transcript.proof(client.secret, admission, text);
  try {
    send(admission, text);
  } catch (const std::bad_alloc&) {
    drop();
    throw;
  }
  if (listener != nullptr) return hold_ticket(*listener->ticket);
  fire(Event::refused);
  acceptor_.pending_.move(*this, EvictionClass::unproven);
  await_refusal_sent();
}

void Acceptor::PendingConnection::hold_ticket(Ticket& ticket) noexcept {
  acceptor_.pending_.move(*this, EvictionClass::parked);
  if (std::exchange(ticket_, listener_) == Listener::none) ++ticket.lanes;
}

// A client that moves to a better transport keeps its first lane until the second has answered.
void Acceptor::PendingConnection::release_ticket() noexcept {
  ListenerImpl* listener = acceptor_.listeners_.find(std::exchange(ticket_, Listener::none));
  if (listener == nullptr || --listener->ticket->lanes > 0) return;
  WorkerEndpoint* endpoint = wireup_.endpoints.find(listener->ticket->endpoint);
  acceptor_.listeners_.destroy(*listener);
  if (endpoint == nullptr) return;
  if (wireup_.loop.has_stopped())
    return endpoint->end({Status::aborted, "the worker was destroyed"});
  endpoint->end(
      {Status::peer_failed, "the client has gone, or lost its connection, before it opened"});
}

void Acceptor::PendingConnection::note_ticket_progress(Duration busy_for) noexcept {
  if (ListenerImpl* listener = acceptor_.listeners_.find(ticket_))
    listener->ticket->busy_until = after(wireup_.platform.now(), busy_for);
}

void Acceptor::excuse_silence() noexcept {
  const TimePoint last_tick = wireup_.platform.now() - wireup_.runtime.config.progress_timeout /
                                                           EndpointImpl::keepalive_ticks;
  listeners_.for_each([&](const ListenerImpl& listener) {
    if (!listener.ticket || listener.ticket->busy_until < last_tick) return;
    if (WorkerEndpoint* endpoint = wireup_.endpoints.find(listener.ticket->endpoint))
      endpoint->channel().note_peer_progress();
  });
}

void Acceptor::PendingConnection::admit_by_ticket(ListenerImpl& listener) {
  if (listener.ticket->client != transcript.hello.client) return turn_away(Refusal::wrong_worker);
  WorkerEndpoint* endpoint = wireup_.endpoints.find(listener.ticket->endpoint);
  acceptor_.listeners_.destroy(listener);
  if (endpoint == nullptr || endpoint->has_ended()) return refuse(Refusal::ended);
  accept(*endpoint);
}

}  // namespace keel::detail
