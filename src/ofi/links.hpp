// An endpoint's wireup. A *link* is its view of one AV entry: a peer in the worker's address table,
// and a connection to it. links.cpp connects and reconnects, and links_service.cpp finds the worker
// behind an entry that is a service.
//
//   State        Event                                      Next
//   idle         a transfer                                 connecting; for a service, resolving
//   resolving    the service has replied with an address    connecting
//   connecting   a transfer finds the connection open       open
//   the last 3   the connection ends                        failed if `owes_report`, else idle
//   failed       a transfer has reported the failure        idle
//   any          `fi_close` by a peer that is no service    closed
#pragma once

#include <rdma/fabric.h>

#include <memory>
#include <set>
#include <string>
#include <vector>

#include "ofi/announcements.hpp"
#include "ofi/source_map.hpp"

namespace keel::ofi {

class Endpoint;

/// Where a transmission to an AV entry goes.
struct Destination {
  enum class Kind : std::uint8_t {
    ready,
    resolving,  // `connection` only asks a service for its address, so the transmission must wait
    failed,     // the transmission is to report `failure`
  };

  Connection connection = Connection::none;
  Kind kind = Kind::ready;
  Status failure = Status::ok;
};

class Links {
 public:
  Links(Endpoint& endpoint, Worker& worker, Announcements& announcements)
      : endpoint_(endpoint), worker_(worker), announcements_(announcements), sources_(worker) {}

  /// `service` is null unless `name` is that of a service.
  void add(fi_addr_t address, const Name& name, std::shared_ptr<const Service> service);
  /// Operations pending on the entry's peer continue. Those that wait for a service's address fail.
  void remove(fi_addr_t address);

  // The fast paths, which return `none` if the slow path below must run.

  [[nodiscard]] Connection open_connection(fi_addr_t address) const noexcept {
    const bool is_open = address < links_.size() && links_[address].state == State::open;
    return is_open ? links_[address].connection : Connection::none;
  }
  [[nodiscard]] Peer open_peer(fi_addr_t address) const noexcept {
    const bool is_plain = open_connection(address) != Connection::none && !links_[address].service;
    return is_plain ? links_[address].peer : Peer::none;
  }

  // The slow paths, which connect if need be, and return zero or the error for the call.

  /// An inject gets `-FI_EAGAIN` while the link's first connection is being made, but only for as
  /// long as a peer that makes progress needs to accept it.
  int get_destination(fi_addr_t address, bool is_inject, Destination& destination);
  /// For a directed receive. `find_source` then tells its source.
  [[gnu::noinline]] int prepare_source(fi_addr_t address);

  /// Sets the source of a directed receive. False if a service's worker is not known yet.
  [[gnu::noinline]] bool find_source(fi_addr_t address, Match& match);

  /// Notes an accepted transmission. One that its peer confirms also confirms all before it.
  void note_transmission(fi_addr_t address, Destination::Kind kind, bool is_confirmed) noexcept {
    if (kind != Destination::Kind::failed) links_[address].owes_report = !is_confirmed;
  }
  /// False if no message that has gone to this entry can still be on its way, unless a pending
  /// transmission is to confirm it.
  [[nodiscard]] bool may_have_unconfirmed_send(fi_addr_t address) const noexcept {
    return links_[address].owes_report;
  }
  /// An error entry has told the client that `connection` has failed.
  void note_reported(Connection connection, Status cause);

  [[nodiscard]] fi_addr_t source_of(const Envelope& message) { return sources_.source_of(message); }
  /// The entry that has `target` as its peer or its connection.
  [[nodiscard, gnu::noinline]] fi_addr_t address_of(Target target) const;

  /// Every peer of a link, and every connection that has outlived its link.
  [[nodiscard]] std::vector<Target> targets() const;

  void on_address_reply(const ActiveMessage& message);
  void on_announcement(const ActiveMessage& message);
  void on_disconnect(const EndpointInfo& ended);

 private:
  /// An address that is not in the vector is `unused`.
  enum class State : std::uint8_t { unused, idle, resolving, connecting, open, failed, closed };

  /// A worker that had this service before a restart, and whose messages are not yet received.
  struct Predecessor {
    Peer peer;
    Connection connection;
  };

  struct ServiceLink {
    std::shared_ptr<const Service> where;
    std::vector<Predecessor> predecessors{};  // the oldest first
    /// To the service's listener, from the request for its address until a worker is bound.
    Connection resolver = Connection::none;
  };

  struct Link {
    State state = State::unused;
    /// If the connection ended now, no pending operation would tell the client what it must know:
    /// that a message may be lost, or that the connection which it polls for will not come.
    bool owes_report = false;
    Status failure = Status::ok;  // of the last connection that has ended
    Peer peer = Peer::none;
    Connection connection = Connection::none;  // also after it has ended
    TimePoint first_use{};
    std::unique_ptr<ServiceLink> service{};

    /// The connection that the state is about.
    [[nodiscard]] Connection current() const noexcept {
      return service && service->resolver != Connection::none ? service->resolver : connection;
    }
  };

  int bring_up(fi_addr_t address);
  std::optional<Error> connect(fi_addr_t address);
  static void end(Link& link, Status cause);
  void forget_peer(Peer peer);
  void replace(Connection& owned, Connection next, fi_addr_t address);
  [[nodiscard]] fi_addr_t next_owner(Connection connection, fi_addr_t from = 0) const;

  /// Visits each link whose state is about `connection`. `visit` may change the owners.
  template <class Visit>
  void for_each_link(Connection connection, Visit visit) {
    for (fi_addr_t address = next_owner(connection); address != FI_ADDR_NOTAVAIL;
         address = next_owner(connection, address + 1)) {
      if (links_[address].current() == connection) visit(address, links_[address]);
    }
  }

  void add_service(fi_addr_t address, std::shared_ptr<const Service> service);
  void remove_service(fi_addr_t address, const Link& removed);
  std::optional<Error> resolve(fi_addr_t address);
  void bind_if_announced(fi_addr_t address);
  void bind(fi_addr_t address, ConstBytes worker_address);
  bool replace_worker(fi_addr_t address, ConstBytes worker_address);
  void forget_drained_predecessors(fi_addr_t address);

  Endpoint& endpoint_;
  Worker& worker_;
  Announcements& announcements_;
  SourceMap sources_;
  std::vector<Link> links_;
  std::set<std::pair<Connection, fi_addr_t>> owners_;  // the links that hold each connection
  std::set<Connection> orphans_;  // still open, though their AV entries were removed
  std::set<std::pair<std::string, fi_addr_t>> by_socket_;  // the links that are services
};

}  // namespace keel::ofi
