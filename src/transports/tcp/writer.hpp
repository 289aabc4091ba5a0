// Writes frames and stream chunks to a socket, and packs bursts of small frames into one write.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "base/bytes.hpp"
#include "transports/tcp/blocks.hpp"
#include "transports/tcp/flusher.hpp"
#include "util/non_movable.hpp"

namespace keel::detail::tcp {

/// What all writers of a transport share. The flusher's mutex guards it.
struct WriteSpace {
  BlockPool blocks;
  Bytes flattened;  // a frame that has too many pieces for one system call, or is very small
  Flusher flusher;  // last, so that its thread ends first
};

/// Only the worker calls it, apart from the flusher's `write_held`. After a write error it takes
/// nothing more and shuts the socket down, so that the reader comes to the end of its input.
// NOLINTNEXTLINE(*-virtual-class-destructor): it is final
class FrameWriter final : NonMovable, Flushable {
 public:
  explicit FrameWriter(WriteSpace& space) noexcept : space_(space) {}
  ~FrameWriter() { close(); }

  /// `socket` must stay open until `close`.
  void open(int socket) noexcept { socket_ = socket; }
  /// Writes what the socket takes at once, and drops the rest.
  void close();

  /// As `Lane::try_send` and `Lane::try_stream`.
  [[nodiscard]] bool send(ConstBytes head, Pieces payload, std::size_t frame_bytes);
  [[nodiscard]] std::size_t stream(StreamId stream, Pieces pieces);
  /// Does nothing if other bytes are waiting to go out.
  void send_heartbeat();

  /// The worker has called `progress`, so the next frame is not part of a burst.
  void end_burst() noexcept;
  /// Writes what is held. False if some of it must wait for room in the socket.
  [[nodiscard]] bool flush() { return !may_hold_ || flush_now(); }

  /// Of the write that failed, `ENOMEM` if bytes could not be kept, or zero.
  [[nodiscard]] int error_code();

 private:
  class Gather;

  void write_held() override;
  bool flush_now();
  [[nodiscard]] bool should_pack(std::size_t total_bytes);
  [[nodiscard]] bool write_frame(const Prefix& prefix, ConstBytes head, Pieces payload);
  [[nodiscard]] std::size_t write_after_held(Gather& gather);
  [[nodiscard]] ConstBytes held() const noexcept;
  [[nodiscard]] bool take_block();
  [[nodiscard]] std::byte* extend_held(std::size_t size_bytes);
  [[nodiscard]] bool hold_rest(const Gather& gather, std::size_t size_bytes);
  void give_up(int code);
  void drop_held(std::size_t size_bytes);

  WriteSpace& space_;
  int socket_ = -1;

  // Under the mutex.
  int error_code_ = 0;
  std::unique_ptr<Block> block_;  // only while bytes are held
  std::size_t held_begin_ = 0;
  std::size_t held_end_ = 0;
  bool socket_is_full_ = false;

  // Only the worker's thread uses these.
  bool may_hold_ = false;  // if false, `flush` need not take the mutex
  std::uint8_t direct_frames_left_ = 2;
  bool has_sent_ = false;  // like the next, since the last `end_burst`
  bool has_packed_ = false;
  TimePoint last_write_;
  std::size_t owed_bytes_ = 0;  // of the chunk that has been announced
};

}  // namespace keel::detail::tcp
