// What both sides of a handshake share: a lane that has no endpoint yet, and the proofs (keyed
// hashes) by which each side shows that it knows the secret.
#pragma once

#include <algorithm>
#include <array>
#include <memory>
#include <optional>
#include <string_view>

#include "base/bytes.hpp"
#include "base/config.hpp"
#include "base/crypto.hpp"
#include "base/error.hpp"
#include "base/log.hpp"
#include "proto/link/handshake.hpp"
#include "proto/wire/packets.hpp"
#include "transports/transport.hpp"

namespace keel::detail {

/// The packets that opened one lane. Each side's nonce is in them, so no proof can be replayed.
struct Transcript {
  Hello hello;
  Challenge challenge;

  /// HELLO's proof covers no server nonce, so it can be replayed. It only lifts the handshake
  /// timeout. The server accepts only on the proof in a REQUEST.
  [[nodiscard]] Token hello_proof(const Token& secret) const {
    Hello unproved = hello;
    unproved.proof = {};
    return keyed_hash(secret, {bytes_of(unproved)});
  }
  /// The secret of the handshake that follows an ADMIT. Only that one client knows it.
  [[nodiscard]] Token admission_secret(const Token& secret) const {
    return keyed_hash(secret, {bytes_of(hello), bytes_of(challenge)});
  }
  /// Of any later packet of the handshake, and of the bytes that follow it.
  [[nodiscard]] Token proof(const Token& secret, auto packet, ConstBytes tail = {}) const {
    packet.proof = {};
    return keyed_hash(secret, {bytes_of(hello), bytes_of(challenge), bytes_of(packet), tail});
  }
};

/// Reads an UPGRADE, and leaves its body in `body`. False if the frame is anything else.
[[nodiscard]] inline bool read_upgrade(ConstBytes frame, Upgrade& upgrade, ConstBytes& body) {
  Reader reader(frame);
  if (!reader.read(upgrade) || upgrade.type != PacketType::upgrade) return false;
  body = reader.rest();
  return body.size() <= Upgrade::most_body_bytes;
}

/// The same, for the server's reply to an offer.
[[nodiscard]] inline bool read_upgrade_reply(ConstBytes frame, Upgrade& reply, ConstBytes& body) {
  return read_upgrade(frame, reply, body) && reply.kind >= Upgrade::Kind::answer &&
         reply.kind <= Upgrade::Kind::exhausted;
}

/// Why a client cannot go on after that REFUSE.
[[nodiscard]] Error explain(const Refuse& refuse);

/// A peer's text ends up in logs, so this replaces its control characters.
[[nodiscard]] std::string printable(ConstBytes bytes);

/// The secret of a listener with this key.
[[nodiscard]] inline Token secret_of_key(std::string_view key) {
  return keyed_hash({}, {std::as_bytes(std::span(key))});
}

/// Warns if a limit has prevented an upgrade, since the fallback to TCP would hide that.
inline void warn_of_upgrade_limit(const Config& config, const Error& error) {
  if (error.status != Status::limit_reached) return;
  warn_once(config.log_level, "an endpoint cannot use RDMA: " + error.message);
}

/// A lane during its handshake. The two sides take turns, so at most one packet waits to be sent.
class HandshakeLane : public LaneSink, public Retirable {
 public:
  explicit HandshakeLane(std::unique_ptr<Lane> lane) noexcept : lane_(std::move(lane)) {
    lane_->set_sink(*this);
  }

  [[nodiscard]] Lane& lane() const noexcept { return *lane_; }
  [[nodiscard]] std::unique_ptr<Lane> take_lane() noexcept { return std::move(lane_); }
  void close() {
    close_upgrade();
    if (lane_) lane_->close();
  }
  /// As `Lane::reset`.
  void reset() {
    close_upgrade();
    if (lane_) lane_->reset();
  }
  /// Whether `lane` is the second lane.
  [[nodiscard]] bool is_upgraded() const noexcept { return is_upgraded_; }

  /// Only `tail` needs an allocation, so a REFUSE can always be sent.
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

  Transcript transcript;

 protected:
  /// Sends the QP address of `upgrade`, which becomes the second lane.
  void send_qp_address(const Token& secret, Upgrade packet, std::unique_ptr<Lane> upgrade) {
    upgrade_ = std::move(upgrade);
    upgrade_->set_sink(upgrade_sink_);
    send_upgrade(secret, packet, upgrade_->qp_address());
  }
  void send_upgrade(const Token& secret, Upgrade packet, ConstBytes body) {
    body = body.first(std::min(body.size(), Upgrade::most_body_bytes));
    packet.proof = transcript.proof(secret, packet, body);
    send(packet, body);
  }
  /// Acts on the server's proved reply. Unless that gives an error, `on_upgrade_tested` follows.
  [[nodiscard]] std::optional<Error> connect_upgrade(const Upgrade& reply, ConstBytes body);
  /// For a call that takes the lane only if it succeeds.
  [[nodiscard]] std::unique_ptr<Lane>& owned_lane() noexcept { return lane_; }
  void close_upgrade() {
    if (upgrade_) upgrade_->close();
  }
  /// The second lane becomes `lane`, and keeps the first open.
  void switch_to_upgrade() {
    upgrade_->keep_auxiliary(std::move(lane_));
    lane_ = std::move(upgrade_);
    lane_->set_sink(*this);
    is_upgraded_ = true;
  }
  virtual void on_upgrade_frame(ConstBytes frame) { on_frame(frame); }
  /// The second lane has reached its peer, or else has failed with `error`.
  virtual void on_upgrade_tested(const std::optional<Error>& error) = 0;

 private:
  class UpgradeSink final : public LaneSink {
   public:
    explicit UpgradeSink(HandshakeLane& owner) : owner_(owner) {}
    void on_frame(ConstBytes frame) override { owner_.on_upgrade_frame(frame); }
    void on_stream(StreamId stream, ConstBytes piece) override { owner_.on_stream(stream, piece); }
    void on_writable() override { owner_.on_upgrade_tested(std::nullopt); }
    void on_failure(const Error& error) override { owner_.on_upgrade_tested(copy_error(error)); }

   private:
    HandshakeLane& owner_;
  };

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
  bool is_upgraded_ = false;
};

}  // namespace keel::detail
