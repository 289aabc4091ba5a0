// The part of a flow that the peer has yet to acknowledge. Frames are copied, but the bytes of a
// stream are only borrowed: their owner keeps them until the peer is known to have them.
#pragma once

#include <array>
#include <cstring>

#include "base/fifo.hpp"
#include "base/list.hpp"
#include "mem/memory_lock.hpp"
#include "proto/runtime.hpp"
#include "transports/transfer.hpp"

namespace keel::detail {

class ReplayLog;

/// How long the bytes of a stream stay where they are.
struct Lifetime {
  bool is_lasting = true;         // until they are acknowledged; if not, only for the call
  MemoryMutex* lender = nullptr;  // if they are in a context's region; the caller holds it
};

/// The memory of all of a worker's logs, which the setting `replay_bytes` bounds.
class ReplayPool : NonMovable {
 public:
  explicit ReplayPool(Runtime& runtime) noexcept : runtime_(runtime) {}
  ~ReplayPool() { free_spares(); }

  static constexpr std::size_t largest_block_bytes = 4 * (max_frame_bytes + sizeof(std::uint32_t));

  [[nodiscard]] std::size_t kept_bytes() const noexcept { return kept_bytes_; }
  /// `memory` is about to go, so each log copies what it has borrowed of it.
  void stop_borrowing(ConstBytes memory) noexcept;
  /// Frees the spare blocks unless one has been used since the last call. Returns the bytes freed.
  std::size_t trim() noexcept;

 private:
  friend class ReplayLog;

  /// A log takes ever larger blocks while it stays busy. Those of these sizes are reused.
  static constexpr std::array<std::size_t, 5> block_sizes{
      2 << 10, 8 << 10, 32 << 10, max_frame_bytes + sizeof(std::uint32_t), largest_block_bytes};
  static constexpr std::size_t most_spare_bytes = std::size_t{8} << 20;

  struct Spare {
    Spare* next;
  };

  [[nodiscard]] Spare** spares_of(std::size_t size_bytes) noexcept;
  std::size_t free_spares() noexcept;
  [[nodiscard]] MutableBytes take(std::size_t size_bytes);
  void give_back(MutableBytes block) noexcept;

  Runtime& runtime_;
  std::size_t kept_bytes_ = 0;
  std::array<Spare*, block_sizes.size()> spares_{};
  std::size_t spare_bytes_ = 0;
  bool has_used_spare_ = false;
  List<ReplayLog> borrowers_;
};

class ReplayLog : public ListHook<ReplayLog>, NonMovable {
 public:
  /// A frame, or the rest of a piece of a stream.
  struct Record {
    std::uint64_t position = 0;
    ConstBytes bytes;
    bool is_stream = false;
    StreamId stream{};
    std::uint64_t stream_offset = 0;
  };

  /// It is told, perhaps outside a poll, if the log could not copy borrowed bytes. The flow can
  /// then no longer be replayed, so the owner must fail.
  class Owner {
   public:
    virtual void on_out_of_memory() noexcept = 0;

   protected:
    ~Owner() = default;
  };

  ReplayLog(ReplayPool& pool, Owner& owner) noexcept
      : segments_(BlockAllocator<Segment>(pool.runtime_.blocks)), pool_(pool), owner_(owner) {}
  ~ReplayLog() { acknowledge(end_); }

  [[nodiscard]] std::uint64_t acknowledged() const noexcept { return acknowledged_; }
  [[nodiscard]] std::uint64_t end() const noexcept { return end_; }

  [[nodiscard]] bool has_room(std::size_t frame_bytes) const noexcept {
    return sizeof(FrameSize) + frame_bytes <= room_.size();
  }
  /// False if a bound forbids it. An empty log always gets room for one frame. It may throw.
  [[nodiscard]] bool make_room(std::size_t frame_bytes);
  /// It must have room.
  void add_frame(ConstBytes head, Pieces payload, std::size_t frame_bytes) noexcept {
    std::byte* to = room_.data();
    room_ = room_.subspan(sizeof(FrameSize) + frame_bytes);
    end_ += frame_bytes;
    const auto put = [&to](ConstBytes bytes) {
      copy_bytes(std::exchange(to, to + bytes.size()), bytes.data(), bytes.size());
    };
    put(bytes_of(static_cast<FrameSize>(frame_bytes)));
    put(head);
    for (const ConstBytes piece : payload) put(piece);
  }

  /// Whether the bounds allow another chunk of a stream.
  [[nodiscard]] bool may_borrow() const noexcept { return is_within_bounds(0); }
  /// Borrows a piece that is lasting, and copies any other. If it throws, it has had no effect.
  void add_piece(StreamId stream, std::uint64_t stream_offset, ConstBytes piece,
                 const Lifetime& lifetime = {});

  /// Frees what lies before `position`, which is at most `end`.
  void acknowledge(std::uint64_t position) noexcept;
  /// Frees the room that `make_room` has made, unless the log holds anything.
  void free_if_empty() noexcept { acknowledge(acknowledged_); }
  /// The bytes of a stream's record may be read only while this is held.
  [[nodiscard]] MemoryLock lock_loans() {
    return lender_ == nullptr ? MemoryLock() : MemoryLock(*lender_);
  }
  /// It needs that lock. If it is true, the flow can no longer be replayed.
  [[nodiscard]] bool has_lost_a_loan() noexcept;
  /// The record that holds `position`, which is unacknowledged. A frame is given whole.
  [[nodiscard]] Record at(std::uint64_t position) noexcept;

 private:
  friend class ReplayPool;
  using FrameSize = std::uint32_t;

  // It reaches to the next segment's position. Its memory holds frames, each behind its size, or
  // one piece of a stream.
  struct Segment {
    enum class Kind : std::uint8_t { frames, borrowed_piece, lent_piece, copied_piece };

    std::uint64_t position;
    ConstBytes memory;
    Kind kind;
    StreamId stream{};
    std::uint64_t stream_offset = 0;
    MemoryMutex::Loan* loan = nullptr;  // it owns this, which has the bytes in place of `memory`
  };
  // The frame that `at` has found last, so that a replay need not search its segment again.
  struct Bookmark {
    std::uint64_t position = 0;
    std::size_t offset = 0;  // in its segment's memory
  };

  [[nodiscard]] bool is_within_bounds(std::size_t more_bytes) const noexcept;
  void add(const Segment& segment);
  /// The segment's memory is a block of the pool, which this gives back if it throws.
  void add_owning(const Segment& segment);
  void count(std::ptrdiff_t more_bytes) noexcept;
  void stop_borrowing(ConstBytes memory) noexcept;

  MutableBytes room_;  // at the end of the last segment
  std::uint64_t end_ = 0;
  std::uint64_t acknowledged_ = 0;
  std::size_t kept_bytes_ = 0;
  Fifo<Segment, BlockAllocator<Segment>> segments_;
  Bookmark bookmark_;
  ReplayPool& pool_;
  Owner& owner_;
  MemoryMutex* lender_ = nullptr;  // from the first loan until the log is empty
};

}  // namespace keel::detail
