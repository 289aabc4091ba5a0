// An endpoint's view of its address vector: for each entry, a peer in the worker's address table
// and a connection to it.
//
// A connection does not stay broken. Its failure may have lost messages, so one operation reports
// it; the next one connects again.
#pragma once

#include <rdma/fabric.h>

#include <memory>
#include <set>
#include <string>
#include <vector>

#include "ofi/introductions.hpp"

namespace keel::ofi {

class Endpoint;

/// Where a transmission to an entry goes.
struct Destination {
  Connection connection = Connection::none;
  /// Unless it is `ok`, the connection has failed, and this transmission is to report that.
  Status failure = Status::ok;
  /// The connection only asks a service for its address, so the transmission must wait.
  bool is_inquiry = false;
};

class Links {
 public:
  Links(Endpoint& endpoint, Worker& worker, Introductions& introductions)
      : endpoint_(endpoint), worker_(worker), introductions_(introductions) {}

  /// `service` is null unless `name` is that of a service.
  void add(fi_addr_t address, const Name& name, std::shared_ptr<const Service> service);
  /// What is pending on the entry's peer goes on.
  void remove(fi_addr_t address);

  /// The fast path of `destination_of`: `none` unless the entry's connection is known to be open.
  [[nodiscard]] Connection open_connection(fi_addr_t address) const noexcept {
    const bool is_open = address < links_.size() && links_[address].state == State::open;
    return is_open ? links_[address].connection : Connection::none;
  }
  /// The fast path of `choose_source`: `none` if that is needed.
  [[nodiscard]] Peer open_peer(fi_addr_t address) const noexcept {
    const bool is_plain = open_connection(address) != Connection::none && !links_[address].service;
    return is_plain ? links_[address].peer : Peer::none;
  }

  // Both connect if need be, and return zero or the error for the call.

  /// An inject gets `-FI_EAGAIN` while it could not leave at once for lack of a connection, but for
  /// no longer than a peer that drives its endpoint needs to answer.
  int destination_of(fi_addr_t address, bool is_inject, Destination& destination);
  /// Sets the source of a directed receive. It is `-FI_EAGAIN` while a service is being asked.
  int choose_source(fi_addr_t address, Match& match);

  /// The entry that the sender has now.
  [[nodiscard]] fi_addr_t source_of(const Envelope& message) {
    const auto index = static_cast<std::size_t>(message.peer);
    if (index >= sources_.size()) return FI_ADDR_NOTAVAIL;
    const Source& source = sources_[index];
    if (source.was_removed && source.verified != message.source) [[unlikely]]
      return look_up(message.source);
    return source.address;
  }
  /// The entry that has `target` as its peer or its connection.
  [[nodiscard]] fi_addr_t address_of(Target target) const;

  /// An error entry has told the client that `connection` has failed.
  void note_reported(Connection connection);

  [[nodiscard]] std::set<Connection> open_connections();
  /// Starts closing every connection in order, and returns the requests that have not finished.
  [[nodiscard]] std::vector<Request> close_all();

  void on_name(const ActiveMessage& message);
  void on_introduction(const ActiveMessage& message);
  void on_disconnect(const EndpointInfo& ended);

 private:
  enum class State : std::uint8_t {
    unused,       // the address is not in the vector
    unconnected,  // nothing has needed a connection yet
    asking,       // a service, for its worker's address
    connecting,
    open,
    failed,
    closed,  // by `fi_close` of a peer that is known only by its worker, and so cannot come back
  };

  /// A worker that had a service before the present one, and whose messages still wait here.
  struct Predecessor {
    Peer peer;
    Connection connection;
  };

  struct ServiceLink {
    std::shared_ptr<const Service> where;
    std::vector<Predecessor> predecessors{};  // the oldest first
    Connection inquiry = Connection::none;    // also after it has failed
  };

  struct Link {
    State state = State::unused;
    bool is_failure_reported = false;
    Status failure = Status::ok;
    Peer peer = Peer::none;
    Connection connection = Connection::none;  // also after it has ended
    TimePoint connecting_since{};
    std::unique_ptr<ServiceLink> service{};

    [[nodiscard]] bool needs_connection() const noexcept {
      return state == State::unconnected || (state == State::failed && is_failure_reported);
    }
    /// What the state is about: the inquiry if there is one, or else the connection.
    [[nodiscard]] Connection current() const noexcept {
      return service && service->inquiry != Connection::none ? service->inquiry : connection;
    }
  };

  struct Source {
    fi_addr_t address = FI_ADDR_NOTAVAIL;
    /// If so, an envelope with this peer's number may be from an earlier holder of it.
    bool was_removed = false;
    Connection verified = Connection::none;  // to the present holder
  };

  int bring_up(fi_addr_t address);
  std::optional<Error> ask(fi_addr_t address);
  std::optional<Error> connect(fi_addr_t address);
  void bind(fi_addr_t address, ConstBytes worker_address);
  void bind_if_introduced(fi_addr_t address);
  Result<Peer> insert(fi_addr_t address, ConstBytes worker_address);
  void forget_peer(Peer peer);
  void forget_drained_predecessors(ServiceLink& service, fi_addr_t address);
  void replace(Connection& held, Connection next, fi_addr_t address);
  [[nodiscard]] fi_addr_t next_holder(Connection connection, fi_addr_t from = 0) const;
  /// Visits each entry whose state is about `connection`.
  template <class Visit>
  void for_each_user(Connection connection, Visit visit);
  fi_addr_t look_up(Connection connection);

  Endpoint& endpoint_;
  Worker& worker_;
  Introductions& introductions_;
  std::vector<Link> links_;
  std::vector<Source> sources_;                         // by peer
  std::set<std::pair<Connection, fi_addr_t>> holders_;  // the entries that hold each handle
  std::set<Connection> orphans_;  // open, though no entry holds them; they are closed in order too
  std::set<std::pair<std::string, fi_addr_t>> by_socket_;  // the entries that are services
};

}  // namespace keel::ofi
