// What both sides of a handshake share: a lane that is not yet an endpoint's, and the proofs.
#pragma once

#include <memory>
#include <string_view>

#include "base/bytes.hpp"
#include "base/crypto.hpp"
#include "proto/packets.hpp"
#include "transports/lane.hpp"

namespace keel::detail {

/// The packets that opened one lane. Each side's nonce is in them, so no proof serves twice.
struct Transcript {
  Hello hello;
  Challenge challenge;

  [[nodiscard]] Token proof(const Token& secret, ConnectRequest request,
                            ConstBytes greeting) const {
    request.proof = {};
    return keyed_hash(secret, {bytes_of(hello), bytes_of(challenge), bytes_of(request), greeting});
  }
  [[nodiscard]] Token proof(const Token& secret, Accept accept) const {
    accept.proof = {};
    return keyed_hash(secret, {bytes_of(hello), bytes_of(challenge), bytes_of(accept)});
  }
};

/// The secret of a listener with this key.
[[nodiscard]] inline Token secret_of_key(std::string_view key) {
  return keyed_hash({}, {std::as_bytes(std::span(key))});
}

/// The two sides take turns, so there is at most one packet to send.
class HandshakeLane : public LaneSink, Pinned {
 public:
  explicit HandshakeLane(std::unique_ptr<Lane> lane) : lane_(std::move(lane)) {
    lane_->set_sink(*this);
  }
  virtual ~HandshakeLane() = default;

  [[nodiscard]] Lane& lane() const noexcept { return *lane_; }
  [[nodiscard]] std::unique_ptr<Lane> take_lane() noexcept { return std::move(lane_); }
  void close() {
    if (lane_) lane_->close();
  }

  template <WireStruct Packet>
  void send(const Packet& packet, ConstBytes tail = {}) {
    unsent_.clear();
    append(unsent_, bytes_of(packet));
    append(unsent_, tail);
    head_bytes_ = sizeof packet;
    flush();
  }
  [[nodiscard]] bool has_unsent() const noexcept { return !unsent_.empty(); }

  void on_writable() override { flush(); }
  void on_stream(StreamId /*stream*/, ConstBytes /*piece*/) override {
    on_failure({Status::protocol_error, "it sent data before the handshake had ended"});
  }
  MutableBytes landing(StreamId /*stream*/) override { return {}; }

  Transcript transcript;

 private:
  void flush() {
    if (unsent_.empty()) return;
    const ConstBytes tail = ConstBytes(unsent_).subspan(head_bytes_);
    if (lane_->try_send(ConstBytes(unsent_).first(head_bytes_), {&tail, 1}, unsent_.size())) {
      unsent_.clear();
    }
  }

  std::unique_ptr<Lane> lane_;
  Bytes unsent_;
  std::size_t head_bytes_ = 0;
};

}  // namespace keel::detail
