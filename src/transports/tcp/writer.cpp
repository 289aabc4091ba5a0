// Gathered writes, and the rule for which frames are held back to be packed with later ones.
#include "transports/tcp/writer.hpp"

#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <tuple>
#include <utility>

#include "base/descriptor.hpp"

namespace keel::detail::tcp {
namespace {

constexpr std::size_t max_pieces = 64;
constexpr std::size_t max_flattened_bytes = 1024;  // up to here, a copy is cheaper than a gather
constexpr std::size_t max_packed_frame_bytes = std::size_t{16} * 1024 + 256;
constexpr std::size_t max_pack_bytes = std::size_t{60} * 1024;  // fits one segment with offload
// A sender that pauses for longer between two frames would gain little from packing.
constexpr std::chrono::microseconds max_gap_in_burst{50};

static_assert(max_pack_bytes <= sizeof(Block));

}  // namespace

// The parts of one write: what is held, two headers and the caller's pieces.
class FrameWriter::Gather {
 public:
  explicit Gather(ConstBytes held) { add(held); }

  void add(ConstBytes bytes) {
    if (bytes.empty()) return;
    parts_[count_++] = {const_cast<std::byte*>(bytes.data()), bytes.size()};
    size_bytes_ += bytes.size();
  }
  [[nodiscard]] std::size_t size_bytes() const { return size_bytes_; }

  ssize_t write(int socket) {
    if (count_ == 1) return ::send(socket, parts_[0].iov_base, size_bytes_, MSG_NOSIGNAL);
    msghdr message{};
    message.msg_iov = parts_.data();
    message.msg_iovlen = count_;
    return sendmsg(socket, &message, MSG_NOSIGNAL);
  }

  void copy_last(std::size_t size_bytes, std::byte* to) const {
    for (std::size_t index = count_; size_bytes != 0;) {
      const iovec& part = parts_[--index];
      const std::size_t taken = std::min(size_bytes, part.iov_len);
      size_bytes -= taken;
      copy_bytes(to + size_bytes, static_cast<std::byte*>(part.iov_base) + part.iov_len - taken,
                 taken);
    }
  }

 private:
  std::array<iovec, max_pieces + 3> parts_;
  std::size_t count_ = 0;
  std::size_t size_bytes_ = 0;
};

void FrameWriter::close() {
  if (socket_ < 0) return;
  const std::lock_guard lock(space_.flusher.mutex());
  write_held();
  drop_held(held().size());
  socket_ = -1;
}

bool FrameWriter::send(ConstBytes head, Pieces payload, std::size_t frame_bytes) {
  if (owed_bytes_ != 0) return false;
  const Prefix prefix{static_cast<std::uint32_t>(frame_bytes), Kind::frame};
  const std::lock_guard lock(space_.flusher.mutex());
  if (should_pack(sizeof prefix + frame_bytes)) {
    has_sent_ = has_packed_ = true;
    lay_out(extend_held(sizeof prefix + frame_bytes), prefix, head, payload);
    return true;
  }
  has_sent_ = true;
  const bool taken = write_frame(prefix, head, payload);
  if (direct_frames_left_ != 0) --direct_frames_left_;
  if (direct_frames_left_ == 0) last_write_ = std::chrono::steady_clock::now();
  return taken;
}

bool FrameWriter::should_pack(std::size_t total_bytes) {
  if (socket_is_full_ || total_bytes > max_packed_frame_bytes) return false;
  if (block_) return held_end_ + total_bytes <= max_pack_bytes;
  return direct_frames_left_ == 0 && error_code_ == 0 &&
         std::chrono::steady_clock::now() - last_write_ < max_gap_in_burst &&
         space_.flusher.start() && take_block();
}

bool FrameWriter::write_frame(const Prefix& prefix, ConstBytes head, Pieces payload) {
  const std::size_t total_bytes = sizeof prefix + prefix.size_bytes;
  Gather gather(held());
  if (total_bytes <= max_flattened_bytes || payload.size() > max_pieces) {
    Bytes& flattened = space_.flattened;
    if (flattened.size() < total_bytes) [[unlikely]] {
      const std::size_t size_bytes =
          total_bytes <= max_flattened_bytes ? max_flattened_bytes : sizeof(Block);
      if (!try_allocating([&] { flattened.resize(size_bytes); })) {
        give_up(ENOMEM);
        return false;
      }
    }
    lay_out(flattened.data(), prefix, head, payload);
    gather.add(std::span(flattened).first(total_bytes));
  } else {
    gather.add(bytes_of(prefix));
    gather.add(head);
    for (const ConstBytes piece : payload) gather.add(piece);
  }
  const std::size_t written_bytes = write_after_held(gather);
  if (written_bytes == 0) return false;
  const std::size_t rest_bytes = total_bytes - written_bytes;
  return rest_bytes == 0 || hold_rest(gather, rest_bytes);
}

std::size_t FrameWriter::stream(StreamId stream, Pieces pieces) {
  const std::lock_guard lock(space_.flusher.mutex());
  Gather gather(held());
  ChunkHeader header{{0, Kind::chunk}, stream};
  const ConstBytes announcement = owed_bytes_ == 0 ? bytes_of(header) : ConstBytes{};
  gather.add(announcement);
  const std::size_t limit_bytes = owed_bytes_ == 0 ? max_chunk_bytes : owed_bytes_;
  std::size_t offered_bytes = 0;
  for (const ConstBytes piece : pieces.first(std::min(pieces.size(), max_pieces))) {
    const ConstBytes part = piece.first(std::min(piece.size(), limit_bytes - offered_bytes));
    gather.add(part);
    offered_bytes += part.size();
  }
  if (offered_bytes == 0) return 0;
  header.prefix.size_bytes = static_cast<std::uint32_t>(offered_bytes);

  const std::size_t written_bytes = write_after_held(gather);
  if (written_bytes == 0) return 0;
  if (!announcement.empty()) owed_bytes_ = offered_bytes;
  if (written_bytes < announcement.size()) {
    std::ignore = hold_rest(Gather(announcement), announcement.size() - written_bytes);
    return 0;
  }
  const std::size_t taken_bytes = written_bytes - announcement.size();
  owed_bytes_ -= taken_bytes;
  return taken_bytes;
}

void FrameWriter::send_heartbeat() {
  const std::lock_guard lock(space_.flusher.mutex());
  if (owed_bytes_ != 0 || block_) return;
  Gather gather(bytes_of(heartbeat));
  const std::size_t rest_bytes = sizeof heartbeat - write_after_held(gather);
  if (rest_bytes != 0 && rest_bytes != sizeof heartbeat)
    std::ignore = hold_rest(gather, rest_bytes);
}

void FrameWriter::end_burst() noexcept {
  if (!std::exchange(has_sent_, false)) return;
  // A message is often two frames, but a lane that has just had a burst will likely have another.
  direct_frames_left_ = std::exchange(has_packed_, false) ? 1 : 2;
}

bool FrameWriter::flush_now() {
  const std::lock_guard lock(space_.flusher.mutex());
  write_held();
  may_hold_ = block_ != nullptr;
  return !may_hold_;
}

int FrameWriter::error_code() {
  const std::lock_guard lock(space_.flusher.mutex());
  return error_code_;
}

void FrameWriter::write_held() {
  if (!block_) return;
  Gather gather(held());
  std::ignore = write_after_held(gather);
}

// Returns how much was written beyond what was held.
std::size_t FrameWriter::write_after_held(Gather& gather) {
  if (error_code_ != 0) return 0;
  const std::size_t held_bytes = held().size();
  const auto result = retry_interrupted([&] { return gather.write(socket_); });
  if (result < 0 && errno != EAGAIN) {
    give_up(errno);
    return 0;
  }
  const auto count = static_cast<std::size_t>(std::max<ssize_t>(result, 0));
  socket_is_full_ = count < gather.size_bytes();
  drop_held(std::min(count, held_bytes));
  return count - std::min(count, held_bytes);
}

ConstBytes FrameWriter::held() const noexcept {
  if (!block_) return {};
  return std::span(*block_).subspan(held_begin_, held_end_ - held_begin_);
}

// Nothing is held yet. False if there is no memory.
bool FrameWriter::take_block() {
  block_ = space_.blocks.take();
  if (!block_) return false;
  may_hold_ = true;
  space_.flusher.add(*this);
  return true;
}

std::byte* FrameWriter::extend_held(std::size_t size_bytes) {
  return block_->data() + std::exchange(held_end_, held_end_ + size_bytes);
}

// Keeps the end of a record whose start has been written. Without memory for it, the connection
// ends there, and the peer delivers nothing of that record.
bool FrameWriter::hold_rest(const Gather& gather, std::size_t size_bytes) {
  if (!take_block()) {
    give_up(ENOMEM);
    return false;
  }
  gather.copy_last(size_bytes, extend_held(size_bytes));
  return true;
}

void FrameWriter::give_up(int code) {
  if (error_code_ == 0) error_code_ = code;
  shutdown(socket_, SHUT_RDWR);
  drop_held(held().size());
}

void FrameWriter::drop_held(std::size_t size_bytes) {
  held_begin_ += size_bytes;
  if (!block_ || held_begin_ != held_end_) return;
  held_begin_ = held_end_ = 0;
  space_.blocks.give_back(std::move(block_));
  space_.flusher.remove(*this);
}

}  // namespace keel::detail::tcp
