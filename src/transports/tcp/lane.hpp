// A lane over one TCP connection: it decides when to read and write, and when the peer has failed.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>

#include "transports/lane.hpp"
#include "transports/reactor.hpp"
#include "transports/tcp/connector.hpp"
#include "transports/tcp/link_watch.hpp"
#include "transports/tcp/monitor.hpp"
#include "transports/tcp/reader.hpp"
#include "transports/tcp/redialer.hpp"
#include "transports/tcp/writer.hpp"

namespace keel::detail::tcp {

/// What the lanes of one transport share. It must outlive them.
struct LaneCommons {
  explicit LaneCommons(Reactor& its_reactor) : reactor(its_reactor) {}

  Reactor& reactor;
  std::size_t polled_lanes = 0;
  ReadSpace read_space;
  WriteSpace write_space;
  LinkWatch link_watch{reactor};
  Redialer redialer{reactor.config().peer_timeout};
};

struct DetachedSocket final : DetachedLane {
  Descriptor socket;
  Address peer;
  Proxy proxy = Proxy::unknown;
};

/// A lane that was used lately is busy-polled: it reads its socket on every turn. Others use epoll.
class TcpLane final : public Lane, Pollable, LinkWatch::Listener {
 public:
  /// Call `dial` or `adopt` next.
  TcpLane(LaneCommons& commons, const Address& peer);
  ~TcpLane() override { close(); }

  [[nodiscard]] std::optional<Error> dial(const Source& source);
  /// Takes a connection whose preface has been dealt with.
  [[nodiscard]] std::optional<Error> adopt(Descriptor socket, Proxy proxy) noexcept;

  void set_sink(LaneSink& sink) override;
  bool try_send(ConstBytes head, Pieces payload, std::size_t frame_bytes) override;
  std::size_t try_stream(StreamId stream, Pieces pieces) override;
  [[nodiscard]] std::size_t unacknowledged_bytes() const override {
    return state_ == State::open ? read_unacknowledged_bytes(socket_.get()) : 0;
  }
  bool is_peer_there() override;
  void close() override;
  [[nodiscard]] std::unique_ptr<DetachedLane> detach() override;
  [[nodiscard]] std::string_view transport_name() const override { return "tcp"; }
  [[nodiscard]] std::string remote() const override { return to_string(peer_); }
  [[nodiscard]] LaneCapabilities capabilities() const override;

  void reset() override;
  [[nodiscard]] LaneEnd how_it_ended() const override { return end_; }
  void report_stalls(StallReports when) override;
  [[nodiscard]] Bytes addresses() const override;
  void redial_if_lost(ConstBytes frame) override { commons_.redialer.add(socket_, peer_, frame); }

 private:
  enum class State : std::uint8_t { connecting, open, closed };
  // Why this side has shut the socket down.
  enum class FailureCause : std::uint8_t { none, silent, black_hole, unwatched };

  std::size_t poll() override;
  void flush() override { end_turn(); }
  bool arm() override;
  void on_connected(Descriptor socket, const Error& why_not);
  void on_ready(std::uint32_t events);
  void on_room();
  void on_check();
  void start_checks();
  void on_links_changed(const Host& host) override;
  void report_stall_change(Duration silence);
  void note_proxy(Proxy proxy) noexcept;
  void learn_of_proxy() noexcept;

  [[nodiscard]] ReadStatus receive();
  void end_turn();
  void note_write(bool taken);
  void wait_for_room();
  void update_watch();
  [[nodiscard]] std::optional<Error> start_watch(std::uint32_t events) noexcept;
  void start_polling();
  void stop_polling();
  [[nodiscard]] bool return_to_epoll();
  void set_failed(FailureCause cause);
  [[nodiscard]] Error explain(ReadStatus status);
  void note_end(int code);
  [[nodiscard]] Error explain_end(int code) const;
  void fail(const Error& error);

  LaneCommons& commons_;
  FrameReader reader_;
  FrameWriter writer_;
  State state_ = State::connecting;
  FailureCause failure_cause_ = FailureCause::none;  // to report once the input has ended
  Proxy proxy_ = Proxy::unknown;
  bool waits_for_room_ = false;
  bool has_reported_stall_ = false;
  bool is_ack_overdue_ = false;  // it has stalled if this or the next is so
  bool is_link_down_ = false;
  std::uint8_t polled_reads_ = 0;
  std::uint32_t polls_left_ = 0;
  Address peer_;
  Descriptor socket_;
  Watch watch_;
  std::unique_ptr<Connector> connector_;
  Monitor monitor_;
  LaneEnd end_;
};

}  // namespace keel::detail::tcp
