// The loopback lane, from a worker to itself: a queue of frames and stream bytes in its own memory.
#include <algorithm>
#include <bit>

#include "base/error.hpp"
#include "transports/lane.hpp"

namespace keel::detail {
namespace {

constexpr std::size_t queue_bytes = std::size_t{128} * 1024;

class SelfLane final : public Lane {
 public:
  explicit SelfLane(std::function<void()> on_work) : on_work_(std::move(on_work)) {}

  [[nodiscard]] LaneCapabilities capabilities() const override { return {max_eager_bytes}; }
  bool try_send(ConstBytes head, Pieces payload, std::size_t frame_bytes) override;
  std::size_t try_stream(StreamId stream, Pieces pieces) override;
  void deliver() override;
  void close() override { closed_ = true; }

  [[nodiscard]] std::string_view transport_name() const override { return "self"; }
  [[nodiscard]] std::string remote() const override { return "this worker"; }

 private:
  struct Record {
    std::uint32_t size_bytes;
    std::uint32_t is_stream;
    StreamId stream;
  };

  /// Queues the record, and reserves room for the bytes that follow it. False if there is none.
  bool begin(const Record& record);

  std::function<void()> on_work_;
  Bytes queued_;
  Bytes delivering_;
  bool is_out_of_memory_ = false;
  bool closed_ = false;
};

bool SelfLane::begin(const Record& record) {
  if (queued_.size() >= queue_bytes || is_out_of_memory_) return false;
  on_work_();
  const std::size_t needed_bytes = queued_.size() + sizeof record + record.size_bytes;
  is_out_of_memory_ = !try_allocating([&] { queued_.reserve(std::bit_ceil(needed_bytes)); });
  if (!is_out_of_memory_) append(queued_, bytes_of(record));
  return !is_out_of_memory_;
}

bool SelfLane::try_send(ConstBytes head, Pieces payload, std::size_t frame_bytes) {
  if (!begin({static_cast<std::uint32_t>(frame_bytes), 0, {}})) return false;
  append(queued_, head);
  for (const ConstBytes piece : payload) append(queued_, piece);
  return true;
}

std::size_t SelfLane::try_stream(StreamId stream, Pieces pieces) {
  std::size_t taken = 0;
  for (const ConstBytes piece : pieces) {
    const ConstBytes part = piece.first(std::min(piece.size(), queue_bytes));
    if (!begin({static_cast<std::uint32_t>(part.size()), 1, stream})) break;
    append(queued_, part);
    taken += part.size();
    if (part.size() < piece.size()) break;
  }
  return taken;
}

void SelfLane::deliver() {
  if (queued_.empty() && !is_out_of_memory_) return;
  delivering_.clear();
  delivering_.swap(queued_);
  Reader reader(delivering_);
  Record record{};
  ConstBytes bytes;
  while (!closed_ && reader.read(record) && reader.read(bytes, record.size_bytes)) {
    if (record.is_stream != 0) {
      sink().on_stream(record.stream, bytes);
    } else {
      sink().on_frame(bytes);
    }
  }
  if (closed_) return;
  if (!is_out_of_memory_) return sink().on_writable();
  if (queued_.empty()) sink().on_failure(out_of_memory());
}

}  // namespace

std::unique_ptr<Lane> make_loopback_lane(std::function<void()> on_work) {
  return std::make_unique<SelfLane>(std::move(on_work));
}

}  // namespace keel::detail
