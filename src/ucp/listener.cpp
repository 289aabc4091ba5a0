// Listeners and connection requests.
#include <netinet/in.h>

#include <cstring>

#include "ucp/sockets.hpp"
#include "util/allocation.hpp"

namespace keel::ucp {
namespace {

// The context owns it, since any of its workers may answer it.
struct UcpConnectionRequest : Handled<UcpConnectionRequest, HandleKind::connection_request> {
  UcpConnectionRequest(ConnectionRequest inner, const Greeting& its_greeting,
                       const sockaddr_storage& its_client)
      : keel(inner), greeting(its_greeting), client(its_client) {}

  const ConnectionRequest keel;
  const Greeting greeting;
  const sockaddr_storage client;
};

// Takes the request from its context, and has `answer` answer it.
template <class Answer>
Code end_request(const UcpWorker& worker, Handle handle, Answer answer) {
  UcpConnectionRequest* found = UcpConnectionRequest::find(handle);
  UcpContext* context = UcpContext::find(worker.context);
  if (found == nullptr || context == nullptr) return refuse_handle("connection request");
  const ConnectionRequest request = found->keel;
  const Greeting greeting = found->greeting;
  const SocketEnds ends{greeting.dialled, found->client};
  if (!context->release(found)) return refuse_handle("connection request of this context");
  return answer(request, ends, greeting.handles_errors != 0);
}

}  // namespace

Code accept(UcpWorker& worker, const EndpointParams& params, Handle& result) {
  auto kept = std::make_unique<SocketEnds>();
  return end_request(
      worker, params.connection_request,
      [&](ConnectionRequest request, const SocketEnds& ends, bool handles_errors) -> Code {
        const Result<Endpoint> id =
            worker.keel.accept(request, std::as_bytes(std::span(&ends.remote, 1)));
        if (!id) {
          worker.keel.reject(request, "the server could not make an endpoint");
          return refuse(id.error());
        }
        *kept = ends;
        UcpEndpoint& endpoint = worker.connections.open(*id, params, std::move(kept));
        if (handles_errors) endpoint.error_mode = ErrorMode::peer;
        result = endpoint.handle();
        return Code::ok;
      });
}

class UcpListener : public Handled<UcpListener, HandleKind::listener> {
 public:
  UcpListener(UcpWorker& its_worker, const ListenerParams& params,
              const sockaddr_storage& its_address)
      : worker(its_worker),
        address(its_address),
        accepts_all_(has(params, ListenerParams::has_accept_handler)),
        handler_(accepts_all_ ? params.accept_handler : params.request_handler) {}

  // The handler may destroy the listener.
  bool on_applicant(const Applicant& applicant) {
    Greeting greeting;
    UcpContext* context = UcpContext::find(worker.context);
    if (applicant.greeting.size() != sizeof greeting || context == nullptr || worker.is_ending)
      return false;
    std::memcpy(&greeting, applicant.greeting.data(), sizeof greeting);
    if (greeting.magic != Greeting::ucp_magic) return false;
    Handle handle = nullptr;
    const bool has_memory = try_allocating([&] {
      handle = context
                   ->own(std::make_shared<UcpConnectionRequest>(applicant.request, greeting,
                                                                address_of(applicant.remote)))
                   .handle();
      if (!accepts_all_) return;
      EndpointParams params{};
      params.connection_request = std::exchange(handle, nullptr);
      accept(worker, params, handle);
    });
    if (!has_memory || handle == nullptr) return false;
    handler_.call(handle, handler_.argument);
    return true;
  }

  UcpWorker& worker;
  sockaddr_storage address;
  Listener keel = Listener::none;

 private:
  const bool accepts_all_;
  const ListenerHandler handler_;
};

KEEL_UCP Code ucp_listener_create(Handle handle, const ListenerParams* params, Handle* result) {
  using enum ListenerParams::Field;
  if (params == nullptr || result == nullptr) return refuse_handle("set of parameters");
  const auto address =
      has(*params, has_socket_address) ? read_address(params->socket_address) : std::nullopt;
  if (!address) return refuse(Code::invalid_param, "a listener needs an IPv4 or IPv6 address");
  if (has(*params, has_accept_handler) == has(*params, has_request_handler) ||
      (has(*params, has_accept_handler) ? params->accept_handler : params->request_handler).call ==
          nullptr) {
    return refuse(Code::invalid_param, "a listener needs exactly one of its two handlers");
  }
  return with_worker<Code>(handle, [&](UcpWorker& worker) -> Code {
    const auto listener = std::make_shared<UcpListener>(worker, *params, *address);
    const std::string host_port = host_port_of(*address);
    worker.listeners.emplace(listener.get(), listener);
    const Result<Listener> opened = worker.keel.listen(
        host_port,
        [made = listener.get()](const Applicant& each) { return made->on_applicant(each); },
        {.deferred = true});
    if (!opened) {
      worker.listeners.erase(listener.get());
      // Servers try the next port after `busy`, which is the usual reason that a bind fails.
      return opened.status() == Status::system_error ? refuse(Code::busy, opened.error().message)
                                                     : refuse(opened.error());
    }
    listener->keel = *opened;
    static_assert(offsetof(sockaddr_in, sin_port) == offsetof(sockaddr_in6, sin6_port));
    reinterpret_cast<sockaddr_in*>(&listener->address)->sin_port =
        htons(worker.keel.port(*opened).value());
    *result = listener->handle();
    return Code::ok;
  });
}

KEEL_UCP void ucp_listener_destroy(Handle handle) {
  const UcpListener* listener = UcpListener::find(handle);
  if (listener == nullptr) return void(refuse_handle("listener"));
  UcpWorker& worker = listener->worker;
  const std::lock_guard lock(worker);
  worker.keel.close(listener->keel);
  worker.listeners.erase(listener);
}

KEEL_UCP Code ucp_listener_query(Handle handle, ListenerAttributes* attributes) {
  const UcpListener* listener = UcpListener::find(handle);
  if (listener == nullptr || attributes == nullptr) return refuse_handle("listener");
  if (has(*attributes, ListenerAttributes::has_socket_address))
    attributes->socket_address = listener->address;
  return Code::ok;
}

KEEL_UCP Code ucp_listener_reject(Handle handle, Handle request) {
  const UcpListener* listener = UcpListener::find(handle);
  if (listener == nullptr) return refuse_handle("listener");
  UcpWorker& worker = listener->worker;
  const std::lock_guard lock(worker);
  return end_request(worker, request,
                     [&](ConnectionRequest inner, const SocketEnds& /*ends*/,
                         bool /*handles_errors*/) { return code_of(worker.keel.reject(inner)); });
}

KEEL_UCP Code ucp_conn_request_query(Handle handle, ConnectionRequestAttributes* attributes) {
  using enum ConnectionRequestAttributes::Field;
  const UcpConnectionRequest* request = UcpConnectionRequest::find(handle);
  if (request == nullptr || attributes == nullptr) return refuse_handle("connection request");
  if (has(*attributes, has_client_address)) attributes->client_address = request->client;
  if (has(*attributes, has_client_id)) attributes->client_id = request->greeting.client_id;
  return Code::ok;
}

}  // namespace keel::ucp
