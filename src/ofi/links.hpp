// An endpoint's copy of its address vector, in its worker's address table.
#pragma once

#include <rdma/fabric.h>

#include <set>
#include <string>
#include <vector>

#include "keel/worker.hpp"
#include "ofi/name.hpp"
#include "ofi/wire.hpp"

namespace keel::ofi {

class Links {
 public:
  explicit Links(Worker& worker) : worker_(worker) {}

  void add(fi_addr_t address, const Name& name);
  /// Returns the connection that outlives the entry, if there is one.
  Connection remove(fi_addr_t address);

  /// `none` if there is none yet: ask `seek`.
  [[nodiscard]] Peer peer_of(fi_addr_t address) const noexcept {
    return address < links_.size() ? links_[address].peer : Peer::none;
  }
  /// The entry that the sender has now.
  [[nodiscard]] fi_addr_t source_of(const Envelope& message) {
    const auto index = static_cast<std::size_t>(message.peer);
    if (index >= sources_.size()) return FI_ADDR_NOTAVAIL;
    const Source& source = sources_[index];
    if (source.was_removed && source.verified != message.source) [[unlikely]]
      return look_up(message.source);
    return source.address;
  }
  /// The error for a transfer to an address with no peer. For a "host:port" it is `-FI_EAGAIN`
  /// while the worker there is being asked for its address.
  int seek(fi_addr_t address);
  /// What carries the transfer that has just been posted to `address`.
  [[nodiscard]] Connection connection_of(fi_addr_t address);

  [[nodiscard]] std::set<Connection> open_connections();
  /// Starts closing every connection in order, and returns the requests that have not finished.
  [[nodiscard]] std::vector<Request> close_all();

  void on_name(const ActiveMessage& message);
  void on_disconnect(const EndpointInfo& ended);

 private:
  struct Link {
    Peer peer = Peer::none;
    /// To the peer, once it has been asked for. With no peer, to the listener.
    Connection connection = Connection::none;
    Status failure = Status::ok;  // of the last inquiry, until it is reported
    std::string host_port{};
  };

  struct Source {
    fi_addr_t address = FI_ADDR_NOTAVAIL;
    /// If so, an envelope with this peer's number may be from an earlier holder of it.
    bool was_removed = false;
    Connection verified = Connection::none;  // to the present holder
  };

  fi_addr_t look_up(Connection connection);
  Status insert(fi_addr_t address, ConstBytes name);
  void end_inquiry(Link& link, Status outcome);

  Worker& worker_;
  std::vector<Link> links_;
  std::set<Connection> removed_;  // they outlive their entries, and are closed in order too
  std::vector<Source> sources_;   // by peer
};

/// For a request whose outcome nobody needs, so that the worker still frees it.
inline void abandon(Worker& worker, Request request) {
  if (request.pending()) worker.on_complete(request, [](const Completion& /*completion*/) {});
}

/// Like `Worker::on_complete`. That needs memory for a request that has ended in its call, so if
/// there is none, `handler` runs at once.
template <class Handler>
void when_complete(Worker& worker, Request request, const Handler& handler) {
  if (worker.on_complete(request, handler) == Status::limit_reached) handler({request.status()});
}

}  // namespace keel::ofi
