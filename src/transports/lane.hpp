// A lane: a reliable, ordered channel to one peer, and the sink to which it delivers.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "base/bytes.hpp"
#include "base/retired.hpp"
#include "keel/buffers.hpp"
#include "keel/status.hpp"

namespace keel::detail {

/// A frame holds an eager payload of at most 64 KiB, and the headers before it.
inline constexpr std::size_t max_eager_bytes = std::size_t{64} * 1024;
inline constexpr std::size_t max_frame_bytes = max_eager_bytes + 4096 + 128;

/// Names, to the receiving side, where a stream's bytes go. Lanes do not interpret it.
enum class StreamId : std::uint64_t {};

using Pieces = std::span<const ConstBytes>;

/// Lanes call it only from `Platform::poll`, so that no send re-enters a state machine. Any call
/// may send on, close or change the sink of any lane, this one too. No call throws.
class LaneSink {
 public:
  /// One whole frame. It may lie in memory that the peer can still write.
  virtual void on_frame(ConstBytes frame) = 0;

  /// The next bytes of a stream, never none, in pieces of the lane's choosing.
  virtual void on_stream(StreamId stream, ConstBytes piece) = 0;
  /// Where the next bytes of `stream` belong; empty if nowhere. A lane may read straight into it,
  /// and then passes that same memory to `on_stream`, with no other call in between.
  virtual MutableBytes landing(StreamId stream) = 0;

  /// A lane that refused bytes may take some again. It may come more often than that.
  virtual void on_writable() = 0;

  /// A transfer of an `RdmaLane` has ended: it is done, or else the peer's device has denied it.
  virtual void on_transfer(std::uint64_t /*id*/, bool /*is_done*/) {}

  /// The lane is dead: `unreachable` if it never connected or its path died before anything came
  /// from the peer, and otherwise `peer_failed`, `protocol_error` or `limit_reached`. It is the
  /// last call, and follows all that arrived whole.
  virtual void on_failure(const Error& error) = 0;

 protected:
  ~LaneSink() = default;
};

class RdmaLane;
struct StoreGate;

enum class ReadResult {
  done,
  refused,  // this lane cannot read that memory: have the peer stream it
  revoked,  // the peer has gone or taken its memory back, and the lane is about to fail
};

/// A lane keeps no pointer to the caller's memory between calls. Its owner destroys it outside
/// `Platform::poll`, and before its transport.
///
/// No call of a lane throws, except `remote`. A lane that cannot get memory refuses what it is
/// offered, loses nothing silently, and fails with `limit_reached`. Its destructor closes it.
class Lane : public Retirable {
 public:
  virtual void set_sink(LaneSink& sink) { sink_ = &sink; }

  /// Sends `head` and then `payload` as one frame of `frame_bytes`: at most the eager limit and
  /// the headers that `max_frame_bytes` allows. The head is a non-zero multiple of 8 bytes. True if
  /// the lane took it all: it then goes out with no further call, as far as the peer has room.
  /// False if it took none: `on_writable` or `on_failure` follows. A lane that is still connecting
  /// takes at most one small frame.
  [[nodiscard]] virtual bool try_send(ConstBytes head, Pieces payload, std::size_t frame_bytes) = 0;

  /// `try_send` for a head of three words and at most `short_bytes`, all passed in registers.
  [[nodiscard]] virtual bool try_send_short(std::uint64_t first, std::uint64_t second,
                                            std::uint64_t third, ConstBytes payload) {
    const std::array head{first, second, third};
    return try_send(bytes_of(head), {&payload, 1}, sizeof head + payload.size());
  }

  /// Sends a first part of `pieces` (at most 64, none empty), in order with the frames, and returns
  /// its size. If that is zero, `on_writable` or `on_failure` follows. The next call must go on
  /// with the same stream until as many bytes as were offered have been taken: the lane may have
  /// announced them, and holds later frames back until then.
  [[nodiscard]] virtual std::size_t try_stream(StreamId stream, Pieces pieces) = 0;

  /// Whether `read` may work, on either side of this lane.
  [[nodiscard]] virtual bool can_read() const { return false; }
  /// Copies from `address` in the peer's memory to `into` (at most 64 pieces).
  [[nodiscard]] virtual ReadResult read(std::uint64_t /*address*/,
                                        std::span<const MutableBytes> /*into*/) {
    return ReadResult::refused;
  }

  /// What the lane has taken, and would lose if it were closed and its peer then sent anything.
  [[nodiscard]] virtual std::size_t unacknowledged_bytes() const { return 0; }

  /// Null unless it is one.
  [[nodiscard]] virtual RdmaLane* rdma() { return nullptr; }

  /// The peer's process as the kernel names it, if that is on this host; else zero.
  [[nodiscard]] virtual int peer_process() const { return 0; }
  /// For access to the peer's memory, which involves no packet that could fail. It is cheap, and
  /// learns of a death within milliseconds. If it is false, `on_failure` follows.
  [[nodiscard]] virtual bool is_peer_there() { return true; }
  /// The same, from what is known without looking at a clock or asking the kernel.
  [[nodiscard]] virtual bool was_peer_there() { return is_peer_there(); }
  /// What each store into the peer's mapped memory must check, so that the peer can revoke it. It
  /// lasts as long as the lane. Null if the lane allows no such store.
  [[nodiscard]] virtual const StoreGate* store_gate() { return nullptr; }

  /// The fence: when it returns the sink gets no more calls, and no read by the peer can succeed.
  /// It never waits for the peer's program. What was taken still goes out where that needs no
  /// such wait, and then the peer's lane fails.
  virtual void close() = 0;

  [[nodiscard]] virtual std::string_view transport_name() const = 0;
  /// Where the other side is, for messages.
  [[nodiscard]] virtual std::string remote() const = 0;
  /// The largest payload that is better sent with its header than by rendezvous.
  [[nodiscard]] virtual std::size_t eager_limit_bytes() const = 0;

 protected:
  [[nodiscard]] LaneSink& sink() const noexcept { return *sink_; }

 private:
  LaneSink* sink_ = nullptr;
};

}  // namespace keel::detail
