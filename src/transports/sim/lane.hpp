// One end of a simulated connection.
#pragma once

#include <functional>
#include <list>
#include <memory>
#include <optional>

#include "base/bytes.hpp"
#include "transports/lane.hpp"
#include "transports/sim/network.hpp"

namespace keel::detail::sim {

/// Where a lane leads.
struct Destination {
  HostId host;
  std::uint32_t port;
};

/// The target of a route, which is also what `Lane::addresses` gives.
struct RouteTarget {
  Destination destination;
  LinkId link;
};

/// The port of a lane that is offered for an upgrade. It waits for `pair_with`.
inline constexpr std::uint32_t no_port = UINT32_MAX;
/// The chance that the server declines an upgrade, and also that the client's path test fails.
inline constexpr double upgrade_failure_chance = 0.2;
/// It is tiny, so that the small payloads of a simulation are striped too.
inline constexpr std::uint32_t stripe_bytes = 2;

class SimLane;

/// A connection between `detach` and `adopt`. Its station keeps the lane, so that faults reach it.
struct DetachedSimLane final : DetachedLane {
  ~DetachedSimLane() override;

  std::weak_ptr<std::unique_ptr<SimLane>> lane;  // the context may outlive the station
};

class SimLane final : public Lane {
 public:
  /// The connecting end, which starts to connect at once.
  SimLane(Station& station, Destination far, LinkId link);
  /// The accepting end.
  SimLane(Station& station, SimLane& connector);
  ~SimLane() override;

  bool try_send(ConstBytes head, Pieces payload, std::size_t frame_bytes) override;
  std::size_t try_stream(StreamId stream, Pieces pieces) override;
  [[nodiscard]] bool can_read() const override { return readable_; }
  ReadResult read(std::uint64_t address, std::span<const MutableBytes> into) override;
  void close() override;
  [[nodiscard]] std::string_view transport_name() const override { return "sim"; }
  [[nodiscard]] std::string remote() const override;
  [[nodiscard]] LaneCapabilities capabilities() const override {
    return {.eager_limit_bytes = network_.options().eager_limit_bytes,
            .stripe_bytes = stripe_bytes};
  }
  [[nodiscard]] std::size_t unacknowledged_bytes() const override {
    return peer_ == nullptr ? 0 : peer_->unread_bytes_;
  }
  void reset() override;
  [[nodiscard]] LaneEnd how_it_ended() const override { return end_; }
  void report_stalls(StallReports when) override { stall_reports_ = when; }
  [[nodiscard]] Bytes addresses() const override;
  [[nodiscard]] Bytes qp_address() const override;
  std::optional<Error> connect_to(ConstBytes qp_address) override;
  [[nodiscard]] std::unique_ptr<DetachedLane> detach() override;
  [[nodiscard]] bool open_early() override;
  [[nodiscard]] bool claim_early(std::uint32_t index) override;
  [[nodiscard]] std::uint32_t revoke_early() override;
  [[nodiscard]] bool is_early_revoked() const override { return accepted_ && early_->is_revoked; }
  /// Makes the server's end of an offered lane.
  std::unique_ptr<SimLane> pair_with(Station& server);

  [[nodiscard]] bool is_closed() const noexcept { return state_ == State::closed; }
  void set_sink(LaneSink& sink) override {
    has_sink_ = true;
    Lane::set_sink(sink);
  }
  /// Both ends have the same number.
  [[nodiscard]] std::uint64_t connection() const noexcept { return connection_; }
  /// A unique number. The other end's differs only in the lowest bit.
  [[nodiscard]] std::uint64_t number() const noexcept {
    return 2 * connection_ + (accepted_ ? 1 : 0);
  }
  [[nodiscard]] HostId far_host() const noexcept { return far_.host; }
  [[nodiscard]] LinkId link() const noexcept { return link_; }

  /// When `deliver_next` has something to do.
  [[nodiscard]] TimePoint next_due() const;
  /// Makes one call to the sink, or a few for a part of a stream. `next_due` must have come.
  void deliver_next();

  // Faults, which are in lane_faults.cpp.

  /// Simulates a connection reset, which loses some of the data in flight.
  void reset_both_ends();
  /// The same, but the other end is not told. It gets some of the data in flight, and times
  /// out.
  void reset_this_end();
  /// A fault that silences this end has begun or ended. While it lasts, the lane stalls and then
  /// times out.
  void update_silence();
  /// Delays the frame or the part of a stream that the lane has taken last, and all behind it.
  void hold_last_packet(Duration duration);
  /// Loses the first packet of this end's that is still held, and all behind it.
  void lose_held_packets_sent();
  /// Sends a frame whether or not the lane has room, as the network does with a copy.
  void send_frame(Bytes frame);
  /// Whether a frame would wait for the rest of a stream's chunk.
  [[nodiscard]] bool is_in_chunk() const noexcept { return stream_owed_bytes_ != 0; }

 private:
  enum class State { connecting, open, broken, closed };

  struct Packet {
    std::optional<StreamId> stream;
    Bytes bytes;
    std::uint64_t number = 0;  // in the order in which the sending end has taken them
    TimePoint arrives_at{};
    TimePoint held_until{};
  };

  /// What both ends can read and change at once, as in shared memory.
  struct EarlyClaims {
    std::uint32_t count = 0;
    bool is_revoked = false;
  };

  /// Runs `action` on this lane at that time, unless the lane has been closed by then.
  void schedule(TimePoint when, std::function<void(SimLane&)> action);
  [[nodiscard]] bool is_link_down() const;
  void try_connect_at(TimePoint when, TimePoint gives_up_at);
  void try_connect(TimePoint gives_up_at);
  [[nodiscard]] bool has_room();
  void transmit(Packet packet);
  void deliver_packet();
  void deliver_stream(StreamId stream, ConstBytes bytes);
  void set_failed(TimePoint when, Status status, std::string_view reason);
  void hang_up(LaneEnd::Kind kind);
  void lose_packets_in_flight();
  void lose_held_packets();
  void silence_until(TimePoint when);
  void watch_silence(TimePoint since);
  void time_out();
  [[nodiscard]] bool has_stall_news() const noexcept;

  Station& station_;
  Network& network_;
  Destination far_;
  LinkId link_;
  std::uint64_t connection_;
  State state_ = State::connecting;
  bool accepted_ = false;
  bool readable_;
  SimLane* peer_ = nullptr;  // null until connected, and once either end is closed or broken
  bool has_sink_ = false;
  std::shared_ptr<EarlyClaims> early_;

  std::list<Packet> inbox_;
  std::size_t unread_bytes_ = 0;
  std::uint64_t packets_taken_ = 0;
  bool waits_for_room_ = false;  // until the news of room has come from the peer
  TimePoint writable_at_ = never;

  StreamId stream_{};
  std::size_t stream_owed_bytes_ = 0;
  std::list<Packet> behind_stream_;  // frames that wait for the unfinished stream

  StallReports stall_reports_ = StallReports::off;
  TimePoint silenced_until_{};      // by a fault of this connection, and not of its link
  TimePoint silent_since_ = never;  // for either reason
  bool is_stalled_ = false;
  bool has_reported_stall_ = false;

  TimePoint fails_at_ = never;
  LaneEnd end_;
  Status failure_ = Status::peer_failed;
  std::string_view reason_ = "the peer closed the connection";
};

}  // namespace keel::detail::sim
