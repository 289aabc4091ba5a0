// What both sides of a handshake share: a lane that is not yet an endpoint's, and the proofs.
#pragma once

#include <array>
#include <memory>
#include <optional>
#include <string_view>

#include "base/bytes.hpp"
#include "base/crypto.hpp"
#include "base/error.hpp"
#include "proto/wire/packets.hpp"
#include "transports/transport.hpp"

namespace keel::detail {

/// The packets that opened one lane. Each side's nonce is in them, so no proof serves twice.
struct Transcript {
  Hello hello;
  Challenge challenge;

  /// HELLO's proof covers no server nonce, so it can be replayed. It only lifts the handshake
  /// timeout, and never earns a connection.
  [[nodiscard]] Token hello_proof(const Token& secret) const {
    Hello unproved = hello;
    unproved.proof = {};
    return keyed_hash(secret, {bytes_of(unproved)});
  }
  [[nodiscard]] Token proof(const Token& secret, ConnectRequest request,
                            ConstBytes greeting) const {
    request.proof = {};
    return keyed_hash(secret, {bytes_of(hello), bytes_of(challenge), bytes_of(request), greeting});
  }
  [[nodiscard]] Token proof(const Token& secret, Upgrade upgrade, ConstBytes body) const {
    upgrade.proof = {};
    return keyed_hash(secret, {bytes_of(hello), bytes_of(challenge), bytes_of(upgrade), body});
  }
  [[nodiscard]] Token proof(const Token& secret, Accept accept) const {
    accept.proof = {};
    return keyed_hash(secret, {bytes_of(hello), bytes_of(challenge), bytes_of(accept)});
  }
};

/// Reads an UPGRADE, and leaves its body in `body`. False if the frame is anything else.
[[nodiscard]] inline bool read_upgrade(ConstBytes frame, Upgrade& upgrade, ConstBytes& body) {
  Reader reader(frame);
  if (!reader.read(upgrade) || upgrade.type != PacketType::upgrade) return false;
  body = reader.rest();
  return body.size() <= Upgrade::most_body_bytes;
}

/// The secret of a listener with this key.
[[nodiscard]] inline Token secret_of_key(std::string_view key) {
  return keyed_hash({}, {std::as_bytes(std::span(key))});
}

/// The two sides take turns, so there is at most one packet to send.
class HandshakeLane : public LaneSink, public Retirable {
 public:
  explicit HandshakeLane(std::unique_ptr<Lane> lane) noexcept : lane_(std::move(lane)) {
    lane_->set_sink(*this);
  }

  [[nodiscard]] Lane& lane() const noexcept { return *lane_; }
  [[nodiscard]] std::unique_ptr<Lane> take_lane() noexcept { return std::move(lane_); }
  void close() {
    drop_upgrade();
    if (lane_) lane_->close();
  }

  /// Keeps a second lane. The rest of the handshake moves to it as soon as it is seen to work.
  Lane& hold_upgrade(std::unique_ptr<Lane> upgrade) {
    upgrade_ = std::move(upgrade);
    upgrade_->set_sink(upgrade_sink_);
    return *upgrade_;
  }
  [[nodiscard]] Lane& upgrade() const noexcept { return *upgrade_; }
  void drop_upgrade() {
    if (upgrade_) upgrade_->close();
  }
  /// The second lane has reached its peer and is now `lane`, or else has failed with `error`.
  virtual void on_upgrade_tried(const std::optional<Error>& /*error*/) {}

  /// Only a tail needs memory, so a refusal can always be sent.
  template <WireStruct Packet>
  void send(const Packet& packet, ConstBytes tail = {}) {
    static_assert(sizeof packet <= sizeof unsent_head_);
    unsent_tail_.assign(tail.begin(), tail.end());
    copy_bytes(unsent_head_.data(), bytes_of(packet).data(), sizeof packet);
    unsent_head_bytes_ = sizeof packet;
    flush();
  }
  [[nodiscard]] bool has_unsent() const noexcept { return unsent_head_bytes_ != 0; }

  void on_writable() override { flush(); }
  void on_stream(StreamId /*stream*/, ConstBytes /*piece*/) override {
    on_failure(make_error(Status::protocol_error, "it sent data before the handshake had ended"));
  }
  MutableBytes landing(StreamId /*stream*/) override { return {}; }

  Transcript transcript;
  bool is_upgraded = false;

 private:
  class UpgradeSink final : public LaneSink {
   public:
    explicit UpgradeSink(HandshakeLane& owner) : owner_(owner) {}
    void on_frame(ConstBytes frame) override { owner_.move_up().on_frame(frame); }
    void on_stream(StreamId stream, ConstBytes piece) override { owner_.on_stream(stream, piece); }
    MutableBytes landing(StreamId /*stream*/) override { return {}; }
    void on_writable() override { owner_.move_up().on_upgrade_tried(std::nullopt); }
    void on_failure(const Error& error) override { owner_.on_upgrade_tried(copy_error(error)); }

   private:
    HandshakeLane& owner_;
  };

  HandshakeLane& move_up() {
    is_upgraded = true;
    upgrade_->keep_auxiliary(std::move(lane_));
    lane_ = std::move(upgrade_);
    lane_->set_sink(*this);
    return *this;
  }

  void flush() {
    if (!has_unsent()) return;
    const ConstBytes head(unsent_head_.data(), unsent_head_bytes_);
    const ConstBytes tail(unsent_tail_);
    if (lane_->try_send(head, {&tail, 1}, head.size() + tail.size())) unsent_head_bytes_ = 0;
  }

  UpgradeSink upgrade_sink_{*this};
  std::unique_ptr<Lane> lane_;
  std::unique_ptr<Lane> upgrade_;
  std::array<std::byte, sizeof(Hello)> unsent_head_{};
  std::size_t unsent_head_bytes_ = 0;
  Bytes unsent_tail_;
};

}  // namespace keel::detail
