// An open port: it turns incoming connections into lanes, and turns strangers away.
#pragma once

#include <cstddef>
#include <cstdint>
#include <list>
#include <optional>
#include <vector>

#include "transports/listening_socket.hpp"
#include "transports/tcp/lane.hpp"
#include "transports/tcp/sockets.hpp"
#include "transports/transport.hpp"

namespace keel::detail::tcp {

class Acceptor final : public Port {
 public:
  Acceptor(LaneCommons& commons, LaneAcceptor take_lane);
  ~Acceptor() override { close(); }

  [[nodiscard]] std::optional<Error> start(Binding binding);
  [[nodiscard]] std::uint16_t number() const override { return number_; }
  void close() override;

 private:
  // A connection whose preface is incomplete, or a sentinel that came before its lane.
  struct Pending {
    Pending(Acceptor& its_acceptor, Descriptor its_socket);
    void on_ready(std::uint32_t events);
    [[nodiscard]] bool has_preface() const noexcept { return have_bytes == sizeof preface; }

    Acceptor& acceptor;
    Descriptor socket;
    Address peer;
    TimePoint deadline;
    Watch watch;
    Preface preface;
    std::size_t have_bytes = 0;
    std::list<Pending>::iterator position;
  };

  void on_connection(Descriptor socket);
  Pending& add_pending(Descriptor socket);
  bool examine(Pending& pending);
  bool pair_sentinel(Pending& pending);
  void make_lane(Pending& pending);
  void attach(Sentinel& sentinel, Pending& pending);
  void evict_oldest();
  void drop(Pending& pending);
  void remove(Pending& pending);
  void on_deadline();
  void collect_last_sentinels();

  LaneCommons& commons_;
  Reactor& reactor_;
  LaneAcceptor take_lane_;
  std::uint16_t number_ = 0;
  bool is_open_ = true;
  std::list<ListeningSocket> listeners_;
  std::vector<int> listening_descriptors_;
  std::list<Pending> pending_;  // the oldest first
  List<Sentinel> unattached_;   // of lanes that have been handed out
  Timer deadline_;
};

}  // namespace keel::detail::tcp
