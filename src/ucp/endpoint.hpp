// A UCP endpoint, which is one handle on a connection. See `Connections`.
#pragma once

#include <memory>
#include <optional>

#include "ucp/request.hpp"
#include "ucp/stream.hpp"

namespace keel::ucp {

struct SocketEnds {
  std::optional<sockaddr_storage> local;  // a client learns it from its server's reply
  sockaddr_storage remote;
};

class UcpEndpoint : public Handled<UcpEndpoint, HandleKind::endpoint> {
 public:
  UcpEndpoint(UcpWorker& its_worker, Endpoint its_connection, StreamNumber its_number)
      : worker(its_worker), connection(its_connection), number(its_number) {}

  /// Takes the error handler, the user data and the like, as far as `params` has them.
  void configure(const EndpointParams& params) noexcept;

  UcpWorker& worker;
  const Endpoint connection;
  const StreamNumber number;
  std::uint64_t fences_passed = 0;  // the worker's count, when this last sent a message
  /// False for one that only stands for a peer's handle, as the target of replies.
  bool is_callers = false;
  ErrorMode error_mode = ErrorMode::none;
  ErrorHandler error_handler{};
  void* user_data = nullptr;
  Name name{};
  std::unique_ptr<SocketEnds> socket_ends;  // if it has come through a listener
  List<UcpRequest> pending;                 // all but its stream's receives
  StreamReader stream{*this};
};

}  // namespace keel::ucp
