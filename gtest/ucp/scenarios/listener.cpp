// Scenarios of listeners, and of the errors of the endpoints that they make.
#include <cstring>

#include "ucp/scenarios/scenario.hpp"

namespace keel::ucp_test {
namespace {

constexpr auto handled = Endpoint::Errors::handled;

/// A client and a server that have exchanged a message.
struct Connected {
  Connected() { say("deliver", delivers(to_server, server), delivers(back, client)); }

  Context context;
  Worker server{context};
  Worker client{context};
  Listener listener{server};
  Endpoint to_server{client, to_listener(address_of(listener)), handled};
  Endpoint back{server, to_client(listener.await_request()), handled};
};

sockaddr_in as_ipv4(const sockaddr_storage& storage) {
  sockaddr_in address{};
  std::memcpy(&address, &storage, sizeof address);
  return address;
}

/// Releases of UCX disagree on the status of a connection that is gone.
std::string loss(ucs_status_t status) {
  const bool is_loss = status == UCS_ERR_CONNECTION_RESET || status == UCS_ERR_ENDPOINT_TIMEOUT ||
                       status == UCS_ERR_NOT_CONNECTED;
  return is_loss ? "no connection" : name_of(status);
}

bool is_loopback(const sockaddr_in& address) {
  return address.sin_family == AF_INET && address.sin_addr.s_addr == htonl(INADDR_LOOPBACK);
}

SCENARIO(listener, a_request_is_accepted_later_on_another_worker) {
  const Context context;
  const Worker front(context);
  const Worker server(context);
  ucp_worker_params_t worker_params{};
  worker_params.field_mask = UCP_WORKER_PARAM_FIELD_CLIENT_ID;
  worker_params.client_id = 0xfeed'0000'0000'beef;
  const Worker client(context, worker_params);
  Listener listener(front);
  const sockaddr_in address = address_of(listener);
  ucp_ep_params_t params = to_listener(address);
  params.flags |= UCP_EP_PARAMS_FLAGS_SEND_CLIENT_ID;
  const Endpoint to_server(client, params, handled);
  const Bytes sent = pattern(100);
  Request early = send_tag(to_server, sent, 1);

  ucp_conn_request_h request = listener.await_request();
  progress_a_while();
  ucp_conn_request_attr_t attr{};
  attr.field_mask = UCP_CONN_REQUEST_ATTR_FIELD_CLIENT_ADDR | UCP_CONN_REQUEST_ATTR_FIELD_CLIENT_ID;
  say("queried", ucp_conn_request_query(request, &attr), attr.client_id);
  say("from loopback", is_loopback(as_ipv4(attr.client_address)));
  const Endpoint back(server, to_client(request), handled);
  const Paused unused(front);
  Bytes got(100);
  say("sent before the answer", receive_tag(server, got, 1).wait(), got, early.wait());
  say("deliver", delivers(to_server, server, large), delivers(back, client, large));
}

SCENARIO(listener, both_ends_know_the_socket_addresses) {
  const Connected c;
  const auto query = [](ucp_ep_h endpoint) {
    ucp_ep_attr_t attr{};
    attr.field_mask = UCP_EP_ATTR_FIELD_LOCAL_SOCKADDR | UCP_EP_ATTR_FIELD_REMOTE_SOCKADDR;
    require(ucp_ep_query(endpoint, &attr), "ucp_ep_query");
    return std::pair(as_ipv4(attr.local_sockaddr), as_ipv4(attr.remote_sockaddr));
  };
  const auto [client_local, client_remote] = query(c.to_server);
  const auto [server_local, server_remote] = query(c.back);
  const sockaddr_in listening = address_of(c.listener);
  say("loopback", is_loopback(listening), is_loopback(client_local), is_loopback(client_remote),
      is_loopback(server_local), is_loopback(server_remote));
  say("the listener's port", client_remote.sin_port == listening.sin_port,
      server_local.sin_port == listening.sin_port);
}

SCENARIO(listener, an_accept_handler_gets_an_endpoint) {
  const Context context;
  const Worker server(context);
  const Worker client(context);
  const sockaddr_in any_port = loopback(0);
  ucp_ep_h back = nullptr;
  ucp_listener_params_t params{};
  params.field_mask = UCP_LISTENER_PARAM_FIELD_SOCK_ADDR | UCP_LISTENER_PARAM_FIELD_ACCEPT_HANDLER;
  params.sockaddr = {reinterpret_cast<const sockaddr*>(&any_port), sizeof any_port};
  params.accept_handler = {[](ucp_ep_h ep, void* arg) { *static_cast<ucp_ep_h*>(arg) = ep; },
                           &back};
  ucp_listener_h listener = nullptr;
  say("listening", ucp_listener_create(server, &params, &listener));
  Endpoint to_server(client, to_listener(address_of(listener)));
  progress_until([&] { return back != nullptr; });
  ucp_listener_destroy(listener);
  // Without an error mode, UCX 1.13 fails a send that is posted while it changes transports.
  say("flushed", finish(ucp_ep_flush_nbx(to_server, Param::send())),
      finish(ucp_ep_flush_nbx(back, Param::send())));
  say("deliver without the listener", delivers(to_server, server), delivers(back, client));
  say("closed", to_server.close());
  finish(ucp_ep_close_nbx(back, Param::send()));
}

SCENARIO(listener, a_rejected_client_is_told) {
  const Context context;
  const Worker server(context);
  const Worker client(context);
  Listener listener(server);
  Endpoint to_server(client, to_listener(address_of(listener)), handled);
  const Bytes sent = pattern(large);
  Request send = send_tag(to_server, sent, 1);
  say("rejected", ucp_listener_reject(listener, listener.await_request()));
  say("the handler", to_server.await_error());
  say("sent", send.wait());
  progress_a_while();
  say("calls of the handler", to_server.errors().size());
}

SCENARIO(listener, nobody_listens) {
  const Context context;
  const Worker worker(context);
  const sockaddr_in address = address_of(Listener(worker));
  Endpoint endpoint(worker, to_listener(address), handled);
  say("the handler", loss(endpoint.await_error()));
}

SCENARIO(listener, creation_checks_its_parameters) {
  const Context context;
  const Worker worker(context);
  const Listener first(worker);
  const sockaddr_in taken = address_of(first);
  ucp_listener_params_t params{};
  params.sockaddr = {reinterpret_cast<const sockaddr*>(&taken), sizeof taken};
  params.conn_handler.cb = [](ucp_conn_request_h, void*) {};
  ucp_listener_h second = nullptr;
  params.field_mask = UCP_LISTENER_PARAM_FIELD_CONN_HANDLER;
  say("without an address", ucp_listener_create(worker, &params, &second));
  params.field_mask |= UCP_LISTENER_PARAM_FIELD_SOCK_ADDR;
  say("on a port in use", ucp_listener_create(worker, &params, &second));
}

SCENARIO(listener, two_connections_between_two_workers_end_separately) {
  Connected c;
  const Endpoint second(c.client, to_listener(address_of(c.listener)), handled);
  const Endpoint second_back(c.server, to_client(c.listener.await_request()), handled);
  const Bytes sent = pattern(40);
  Bytes got(40);
  std::size_t length = 0;
  Request receive(ucp_stream_recv_nbx(second_back, got.data(), 40, &length,
                                      Param::data().flags(UCP_STREAM_RECV_FLAG_WAITALL)));
  say("closed", c.to_server.close(UCP_EP_CLOSE_FLAG_FORCE));
  say("the first one's handler", loss(c.back.await_error()));
  say("sent", finish(ucp_stream_send_nbx(second, sent.data(), 40, Param::send())));
  say("received", receive.wait(), got);
  say("the second one's errors", second.errors().size(), second_back.errors().size());
}

SCENARIO(listener, a_close_reaches_the_peers_error_handler) {
  for (const std::uint32_t flags : {0U, unsigned{UCP_EP_CLOSE_FLAG_FORCE}}) {
    Connected c;
    Bytes got(8);
    std::size_t length = 0;
    Request receive(ucp_stream_recv_nbx(c.back, got.data(), 8, &length, Param::data()));
    say("closed", c.to_server.close(flags));
    say("the peer's handler", loss(c.back.await_error()));
    say("a later send fails", send_tag(c.back, got, 1).wait().status != UCS_OK);
    progress_a_while();
    say("calls of the handlers", c.to_server.errors().size(), c.back.errors().size());
    say("the peer closes", c.back.close(UCP_EP_CLOSE_FLAG_FORCE));
    say("its stream receive failed", receive.wait().status != UCS_OK);
  }
}

SCENARIO(listener, a_forced_close_cancels_a_send) {
  Connected c;
  const Bytes sent = pattern(large);
  Request send = sending(ucp_tag_send_sync_nbx(c.to_server, sent.data(), large, 1, Param::send()));
  await_tag(c.server, 1);
  const Paused asleep(c.server);
  say("closed", finish(ucp_ep_close_nb(c.to_server.release(), UCP_EP_CLOSE_MODE_FORCE),
                       Request::Callback::none));
  say("sent", send.wait());
}

SCENARIO(listener, an_error_handler_may_close_its_endpoint) {
  const Context context;
  const Worker client(context);
  std::optional<Worker> server(context);
  std::optional<Listener> listener(*server);
  const sockaddr_in address = address_of(*listener);
  std::vector<void*> closes;
  ucp_ep_params_t params = to_listener(address);
  params.field_mask |= UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE | UCP_EP_PARAM_FIELD_ERR_HANDLER;
  params.err_mode = UCP_ERR_HANDLING_MODE_PEER;
  params.err_handler.arg = &closes;
  params.err_handler.cb = [](void* arg, ucp_ep_h ep, ucs_status_t) {
    static_cast<std::vector<void*>*>(arg)->push_back(
        ucp_ep_close_nbx(ep, Param::send().flags(UCP_EP_CLOSE_FLAG_FORCE)));
  };
  ucp_ep_h to_server = Endpoint(client, params).release();
  Endpoint(*server, to_client(listener->await_request())).release();
  say("delivers", delivers(to_server, *server));
  listener.reset();
  server.reset();
  progress_until([&] { return !closes.empty(); });
  say("closed", finish(closes[0]));
  progress_a_while();
  say("calls of the handler", closes.size());
}

SCENARIO(listener, messages_outlive_their_connection) {
  Connected c;
  say("sent", send_tag(c.to_server, pattern(500), 1).wait());
  say("closed", c.to_server.close());
  c.back.await_error();
  say("the peer closes", c.back.close(UCP_EP_CLOSE_FLAG_FORCE));
  Bytes got(500);
  say("received", receive_tag(c.server, got, 1).wait(), got);
}

SCENARIO(listener, modify_replaces_the_error_handler) {
  Connected c;
  int calls = 0;
  ucp_ep_params_t params{};
  params.field_mask = UCP_EP_PARAM_FIELD_ERR_HANDLER;
  params.err_handler = {[](void* arg, ucp_ep_h, ucs_status_t) { ++*static_cast<int*>(arg); },
                        &calls};
  say("modified", finish(ucp_ep_modify_nb(c.back, &params), Request::Callback::none));
  params.field_mask = UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE;
  say("the mode", finish(ucp_ep_modify_nb(c.back, &params), Request::Callback::none));
  c.to_server.close(UCP_EP_CLOSE_FLAG_FORCE);
  progress_until([&] { return calls > 0; });
  say("calls of the old handler", c.back.errors().size());
}

SCENARIO(listener, a_rendezvous_from_a_closed_endpoint_ends) {
  Connected c;
  const Bytes sent = pattern(large);
  Request send = send_tag(c.to_server, sent, 1);
  await_tag(c.server, 1);
  ucp_tag_recv_info_t info{};
  ucp_tag_message_h message = ucp_tag_probe_nb(c.server, 1, whole_tag, 1, &info);
  say("closed", c.to_server.close(UCP_EP_CLOSE_FLAG_FORCE));
  say("sent", send.wait());
  c.back.await_error();
  Bytes got(large);
  say("the receive fails",
      finish(ucp_tag_msg_recv_nbx(c.server, got.data(), large, message, Param::tag())) != UCS_OK);
}

SCENARIO(listener, both_ends_close_at_once) {
  Connected c;
  Request first(ucp_ep_close_nbx(c.to_server.release(), Param::send()));
  Request second(ucp_ep_close_nbx(c.back.release(), Param::send()));
  for (Request* close : {&first, &second}) {
    const ucs_status_t status = close->wait().status;
    say("closed", status == UCS_OK ? loss(UCS_ERR_CONNECTION_RESET) : loss(status));
  }
  say("calls of the handlers", c.to_server.errors().size(), c.back.errors().size());
}

SCENARIO(listener, a_close_does_not_wait_for_a_match) {
  Connected c;
  const Bytes sent = pattern(large);
  Request send = send_tag(c.to_server, sent, 1);
  await_tag(c.server, 1);
  say("closed", c.to_server.close());
  say("the send fails", send.wait().status != UCS_OK);
}

}  // namespace
}  // namespace keel::ucp_test
