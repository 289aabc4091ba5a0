// An open port: it turns incoming connections into lanes, and drops those with no valid preface.
#pragma once

#include <cstddef>
#include <cstdint>
#include <list>
#include <optional>
#include <vector>

#include "transports/listening_socket.hpp"
#include "transports/pending_limit.hpp"
#include "transports/tcp/lane.hpp"
#include "transports/tcp/sockets.hpp"
#include "transports/transport.hpp"

namespace keel::detail::tcp {

class Acceptor final : public Port {
  struct Pending;

 public:
  /// The pending connections of all ports of one worker, the oldest first.
  struct AllPending {
    List<Pending> list;
    std::size_t count = 0;
  };

  Acceptor(LaneCommons& commons, AllPending& all_pending, LaneAcceptor take_lane);
  ~Acceptor() override { close(); }

  /// Accepts from these sockets too. All have the same port.
  [[nodiscard]] std::optional<Error> add(Binding binding);
  /// Closes the sockets that are bound to none of `addresses`.
  void keep_only(std::span<const Address> addresses);
  /// The addresses to which its sockets are bound.
  [[nodiscard]] std::vector<Address> addresses() const;

  [[nodiscard]] std::uint16_t number() const override { return number_; }
  void close() override;

 private:
  struct Listener {
    Listener(Acceptor& acceptor, const Address& its_address);

    Address address;
    ListeningSocket socket;
  };

  // A connection whose preface is incomplete.
  struct Pending : util::NonMovable, ListHook<Pending> {
    Pending(Acceptor& its_acceptor, Descriptor&& its_socket) noexcept;
    ~Pending();
    void on_ready(std::uint32_t /*events*/) { acceptor.examine(*this); }

    Acceptor& acceptor;
    Descriptor socket;
    Address peer;
    TimePoint deadline;
    Watch watch;
    Preface preface;
    std::size_t have_bytes = 0;
    PendingSlot slot{PendingStage::tcp_preface};
    std::list<Pending>::iterator position;
  };

  void on_connection(Descriptor socket);
  bool examine(Pending& pending);
  void make_lane(Pending& pending);
  [[nodiscard]] bool has_too_many_pending() const;
  bool evict_oldest();
  void evict(Pending& pending);
  void refuse(const Descriptor& socket);
  void drop(Pending& pending);
  void remove(Pending& pending);
  void on_deadline();

  LaneCommons& commons_;
  Reactor& reactor_;
  AllPending& all_pending_;
  LaneAcceptor take_lane_;
  std::uint16_t number_ = 0;
  std::list<Listener> listeners_;
  std::list<Pending> pending_;  // the oldest first
  Timer deadline_;
};

}  // namespace keel::detail::tcp
