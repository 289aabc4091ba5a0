// Grows, bounds, searches and frees replay logs.
#include "core/bond/replay_log.hpp"

#include <algorithm>

#include "mem/cursor.hpp"
#include "proto/wire/bond_packets.hpp"

namespace keel::detail {
namespace {

constexpr std::size_t first_block_bytes = 512;
constexpr std::size_t endpoint_share = 8;  // of `replay_bytes`
// This bounds the peer's reorder queue too.
constexpr std::size_t most_segments = 16384;

MutableBytes as_owned(ConstBytes memory) {
  return {const_cast<std::byte*>(memory.data()), memory.size()};
}

}  // namespace

ReplayPool::Spare** ReplayPool::spares_of(std::size_t size_bytes) noexcept {
  const auto index = std::ranges::find(block_sizes, size_bytes) - block_sizes.begin();
  return index == std::ssize(spares_) ? nullptr : &spares_[static_cast<std::size_t>(index)];
}

MutableBytes ReplayPool::take(std::size_t size_bytes) {
  Spare** spares = spares_of(size_bytes);
  if (spares == nullptr) return runtime_.blocks.take(size_bytes);
  has_used_spare_ = true;
  if (*spares == nullptr) return {static_cast<std::byte*>(::operator new(size_bytes)), size_bytes};
  spare_bytes_ -= size_bytes;
  void* block = std::exchange(*spares, (*spares)->next);
  return {static_cast<std::byte*>(block), size_bytes};
}

void ReplayPool::give_back(MutableBytes block) noexcept {
  Spare** spares = spares_of(block.size());
  if (spares == nullptr) return runtime_.blocks.give_back(block);
  if (spare_bytes_ >= most_spare_bytes) return ::operator delete(block.data());
  *spares = new (block.data()) Spare{*spares};
  spare_bytes_ += block.size();
  runtime_.trim_soon();
}

std::size_t ReplayPool::trim() noexcept {
  if (spare_bytes_ == 0 || !std::exchange(has_used_spare_, false)) return free_spares();
  runtime_.trim_soon();
  return 0;
}

std::size_t ReplayPool::free_spares() noexcept {
  for (Spare*& first : spares_) {
    while (first != nullptr) ::operator delete(std::exchange(first, first->next));
  }
  return std::exchange(spare_bytes_, 0);
}

void ReplayPool::stop_borrowing(ConstBytes memory) noexcept {
  for (ReplayLog& log : borrowers_) log.stop_borrowing(memory);
}

bool ReplayLog::is_within_bounds(std::size_t more_bytes) const noexcept {
  if (end_ == acknowledged_) return true;
  const std::size_t limit_bytes = pool_.runtime_.config.replay_bytes;
  return end_ - acknowledged_ < flow_window_bytes && segments_.size() < most_segments &&
         kept_bytes_ + more_bytes <= limit_bytes / endpoint_share &&
         pool_.kept_bytes_ + more_bytes <= limit_bytes;
}

// Blocks start small, so that a worker which sends a little to many peers keeps little.
bool ReplayLog::make_room(std::size_t frame_bytes) {
  const std::size_t least_bytes = sizeof(FrameSize) + frame_bytes;
  const bool follows_frames = !segments_.empty() && segments_.back().kind == Segment::Kind::frames;
  const std::size_t wanted_bytes =
      std::max(least_bytes, follows_frames ? segments_.back().memory.size() + 1 : 0);
  const auto& sizes = ReplayPool::block_sizes;
  std::size_t size_bytes = first_block_bytes;
  if (wanted_bytes > size_bytes)
    size_bytes = *std::lower_bound(sizes.begin(), sizes.end() - 1, wanted_bytes);
  if (!is_within_bounds(size_bytes)) size_bytes = least_bytes;
  if (!is_within_bounds(size_bytes)) return false;

  const MutableBytes block = pool_.take(size_bytes);
  add_owning({end_, block, Segment::Kind::frames});
  room_ = block;
  return true;
}

void ReplayLog::add_piece(StreamId stream, std::uint64_t stream_offset, ConstBytes piece,
                          const Lifetime& lifetime) {
  if (lifetime.lender != nullptr) {
    auto loan = std::make_unique<MemoryMutex::Loan>(*lifetime.lender, piece);
    add({end_, piece, Segment::Kind::lent_piece, stream, stream_offset, loan.get()});
    std::ignore = loan.release();
    lender_ = lifetime.lender;
  } else if (lifetime.is_lasting) {
    add({end_, piece, Segment::Kind::borrowed_piece, stream, stream_offset});
    if (!is_listed<ReplayLog>(*this)) pool_.borrowers_.push_back(*this);
  } else {
    const MutableBytes copy = pool_.take(piece.size());
    Cursor(piece).copy_to(copy);
    add_owning({end_, copy, Segment::Kind::copied_piece, stream, stream_offset});
  }
  end_ += piece.size();
}

void ReplayLog::add_owning(const Segment& segment) {
  try {
    add(segment);
  } catch (const std::bad_alloc&) {
    pool_.give_back(as_owned(segment.memory));
    throw;
  }
  count(std::ssize(segment.memory));
}

void ReplayLog::add(const Segment& segment) {
  segments_.push(segment);
  count(sizeof segment);
  room_ = {};
}

void ReplayLog::count(std::ptrdiff_t more_bytes) noexcept {
  kept_bytes_ += static_cast<std::size_t>(more_bytes);
  pool_.kept_bytes_ += static_cast<std::size_t>(more_bytes);
}

void ReplayLog::acknowledge(std::uint64_t position) noexcept {
  const MemoryLock lock = lock_loans();
  acknowledged_ = std::max(acknowledged_, position);
  for (; !segments_.empty(); segments_.pop()) {
    const std::span<const Segment> segments = segments_.items();
    if ((segments.size() == 1 ? end_ : segments[1].position) > acknowledged_) return;
    count(-static_cast<std::ptrdiff_t>(sizeof(Segment)));
    delete segments[0].loan;
    if (segments[0].kind == Segment::Kind::borrowed_piece ||
        segments[0].kind == Segment::Kind::lent_piece)
      continue;
    count(-std::ssize(segments[0].memory));
    pool_.give_back(as_owned(segments[0].memory));
  }
  segments_.free();
  lender_ = nullptr;
  room_ = {};
  unlist<ReplayLog>(*this);
}

bool ReplayLog::has_lost_a_loan() noexcept {
  return lender_ != nullptr && lender_->has_lost_a_loan() &&
         std::ranges::any_of(segments_.items(), [](const Segment& each) {
           return each.loan != nullptr && each.loan->bytes().empty();
         });
}

ReplayLog::Record ReplayLog::at(std::uint64_t position) noexcept {
  const Segment& segment =
      *std::prev(std::ranges::upper_bound(segments_.items(), position, {}, &Segment::position));
  if (segment.kind != Segment::Kind::frames) {
    const std::size_t skipped = position - segment.position;
    const ConstBytes bytes = segment.loan == nullptr ? segment.memory : segment.loan->bytes();
    return {position, bytes.subspan(skipped), true, segment.stream,
            segment.stream_offset + skipped};
  }
  if (bookmark_.position <= segment.position || bookmark_.position > position) {
    bookmark_ = {segment.position, 0};
  }
  for (;;) {
    FrameSize size_bytes = 0;
    std::memcpy(&size_bytes, &segment.memory[bookmark_.offset], sizeof size_bytes);
    const std::size_t start = bookmark_.offset + sizeof size_bytes;
    if (position < bookmark_.position + size_bytes) {
      return {bookmark_.position, segment.memory.subspan(start, size_bytes)};
    }
    bookmark_ = {bookmark_.position + size_bytes, start + size_bytes};
  }
}

void ReplayLog::stop_borrowing(ConstBytes memory) noexcept {
  for (Segment& segment : segments_.items()) {
    if (segment.kind != Segment::Kind::borrowed_piece ||
        !MemoryMutex::overlap(segment.memory, memory))
      continue;
    MutableBytes copy;
    if (!try_allocating([&] { copy = pool_.take(segment.memory.size()); })) {
      return owner_.on_out_of_memory();
    }
    Cursor(segment.memory).copy_to(copy);
    segment.memory = copy;
    segment.kind = Segment::Kind::copied_piece;
    count(std::ssize(copy));
  }
}

}  // namespace keel::detail
