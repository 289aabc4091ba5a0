// A lane around another, which shows each packet to the tap.
#pragma once

#include <memory>
#include <optional>

#include "sim/packet_kinds.hpp"
#include "transports/lane.hpp"

namespace keel::detail::sim {

class Tap;

/// A frame, or a part of a stream.
struct Packet {
  PacketType kind;
  std::size_t size_bytes;
  /// For an outgoing packet, this holds only the frame's head.
  ConstBytes bytes;
  std::optional<StreamId> stream{};
  /// The rest of an outgoing frame.
  Pieces payload{};
};

class TappedLane final : public Lane, private LaneSink {
 public:
  TappedLane(Tap& tap, std::unique_ptr<Lane> inner);
  ~TappedLane() override { close(); }

  bool try_send(ConstBytes head, Pieces payload, std::size_t frame_bytes) override;
  std::size_t try_stream(StreamId stream, Pieces pieces) override;
  [[nodiscard]] bool can_read() const override { return inner_->can_read(); }
  ReadResult read(std::uint64_t address, std::span<const MutableBytes> into) override;
  [[nodiscard]] bool is_peer_there() override { return open_ && inner_->is_peer_there(); }
  [[nodiscard]] const StoreGate* store_gate() override { return inner_->store_gate(); }
  void close() override;
  [[nodiscard]] std::string_view transport_name() const override {
    return inner_->transport_name();
  }
  [[nodiscard]] std::string remote() const override { return inner_->remote(); }
  [[nodiscard]] LaneCapabilities capabilities() const override { return inner_->capabilities(); }
  [[nodiscard]] Bytes qp_address() const override { return inner_->qp_address(); }
  std::optional<Error> connect_to(ConstBytes qp_address) override;
  void keep_auxiliary(std::unique_ptr<Lane> auxiliary) override;
  [[nodiscard]] std::size_t unacknowledged_bytes() const override {
    return open_ ? inner_->unacknowledged_bytes() : 0;
  }
  void reset() override;
  [[nodiscard]] LaneEnd how_it_ended() const override {
    return severed_as_ ? LaneEnd{*severed_as_} : inner_->how_it_ended();
  }
  void report_stalls(StallReports when) override;
  [[nodiscard]] Bytes addresses() const override { return inner_->addresses(); }
  [[nodiscard]] std::unique_ptr<DetachedLane> detach() override;
  [[nodiscard]] bool open_early() override;
  [[nodiscard]] bool claim_early(std::uint32_t index) override {
    return open_ && inner_->claim_early(index);
  }
  [[nodiscard]] std::uint32_t revoke_early() override { return inner_->revoke_early(); }
  [[nodiscard]] bool is_early_revoked() const override { return inner_->is_early_revoked(); }

  [[nodiscard]] Lane& inner() const noexcept { return *inner_; }
  [[nodiscard]] bool is_open() const noexcept { return open_; }
  [[nodiscard]] std::uint64_t frames_sent() const noexcept { return frames_sent_; }
  [[nodiscard]] std::uint64_t frames_received() const noexcept { return frames_received_; }

  /// Whether a bond has it, or is dialling it. Its frames then have positions in a flow.
  [[nodiscard]] bool is_of_bond() const noexcept { return is_of_bond_; }

  /// Ends the connection so that both ends fail in that way, this one with `status`.
  void sever(LaneEnd::Kind kind, Status status = Status::peer_failed);
  /// Hands the worker a packet, without applying rules. Call it only from a poll.
  void inject(const Packet& packet);
  /// The network has sent a copy of a frame on this lane. It is counted, but no rule sees it.
  void note_copy(const Packet& packet);

 private:
  void on_frame(ConstBytes frame) override;
  void on_stream(StreamId stream, ConstBytes piece) override;
  ReceiveBuffer receive_buffer(StreamId stream) override;
  void on_writable() override;
  void on_stalled(Duration silence) override;
  void on_recovered() override;
  void on_failure(const Error& error) override;

  template <class Call>
  void call_sink(Call call);
  void report_writable();
  template <class Call>
  void report(Call call);
  [[nodiscard]] bool may_send(PacketType kind);
  void note_sent(const Packet& packet);
  [[nodiscard]] bool must_wait() const;
  void arrive(const Packet& packet);
  void apply_receive_rules(const Packet& packet);
  void pass_to_worker(const Packet& packet);
  void defer_packet(const Packet& packet, void (TappedLane::*next)(const Packet&), bool first);

  Tap& tap_;
  std::unique_ptr<Lane> inner_;
  std::unique_ptr<Lane> auxiliary_;
  bool open_ = true;
  bool has_failed_ = false;  // the worker may have yet to be told
  bool owes_writable_ = false;
  bool is_of_bond_ = false;
  std::optional<LaneEnd::Kind> severed_as_;
  std::uint64_t frames_sent_ = 0;
  std::uint64_t frames_received_ = 0;
};

}  // namespace keel::detail::sim
