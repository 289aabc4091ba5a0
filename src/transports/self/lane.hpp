// The lane from a worker to itself: a queue in its own memory.
#pragma once

#include <functional>

#include "base/bytes.hpp"
#include "transports/lane.hpp"

namespace keel::detail {

class SelfLane final : public Lane {
 public:
  /// After `on_work`, the owner calls `deliver` from its progress.
  explicit SelfLane(std::function<void()> on_work) : on_work_(std::move(on_work)) {}

  void deliver();

  bool try_send(ConstBytes head, Pieces payload, std::size_t frame_bytes) override;
  std::size_t try_stream(StreamId stream, Pieces pieces) override;
  void close() override { closed_ = true; }

  [[nodiscard]] std::string_view transport_name() const override { return "self"; }
  [[nodiscard]] std::string remote() const override { return "this worker"; }
  [[nodiscard]] std::size_t eager_limit_bytes() const override { return max_eager_bytes; }

 private:
  struct Record {
    std::uint32_t size_bytes;
    std::uint32_t is_stream;
    StreamId stream;
  };

  /// If true, there is room for the bytes that follow the record.
  bool begin(const Record& record);

  std::function<void()> on_work_;
  Bytes queued_;
  Bytes delivering_;
  bool is_out_of_memory_ = false;
  bool closed_ = false;
};

}  // namespace keel::detail
