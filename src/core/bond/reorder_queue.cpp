// Fits early bytes into the gaps between the runs, and joins neighbouring runs.
#include "core/bond/reorder_queue.hpp"

#include <algorithm>

namespace keel::detail {

ReorderQueue::Gap ReorderQueue::first_gap_from(std::uint64_t position) const noexcept {
  auto next = runs_.upper_bound(position);
  if (next != runs_.begin()) {
    const auto& [start, run] = *std::prev(next);
    position = std::max(position, start + run.size);
  }
  for (; next != runs_.end() && next->first == position; ++next) position += next->second.size;
  return {position, next == runs_.end() ? UINT64_MAX : next->first - position};
}

// `position` lies in a gap. The result is the run before it if that can grow, or else a new one.
ReorderQueue::Run& ReorderQueue::run_ending_at(std::uint64_t position, Run::Kind kind,
                                               StreamId stream) {
  const auto next = runs_.upper_bound(position);
  if (next != runs_.begin()) {
    auto& [start, run] = *std::prev(next);
    if (start + run.size == position && run.kind == kind && run.stream == stream &&
        run.bytes.size() < most_joined_bytes) {
      return run;
    }
  }
  return runs_.emplace_hint(next, position, Run{kind, stream})->second;
}

bool ReorderQueue::add_frame(std::uint64_t position, ConstBytes frame) {
  const Gap gap = first_gap_from(position);
  if (gap.position != position || gap.size < frame.size()) return false;
  Run& run = run_ending_at(position, Run::Kind::frames, {});
  append(run.bytes, bytes_of(static_cast<FrameSize>(frame.size())));
  append(run.bytes, frame);
  run.size += frame.size();
  return true;
}

void ReorderQueue::add_piece(std::uint64_t position, StreamId stream, ConstBytes piece,
                             bool is_placed) {
  const std::uint64_t end = position + piece.size();
  for (Gap gap = first_gap_from(position); gap.position < end; gap = first_gap_from(gap.position)) {
    const ConstBytes part =
        piece.subspan(gap.position - position, std::min(gap.size, end - gap.position));
    Run& run =
        run_ending_at(gap.position, is_placed ? Run::Kind::placed : Run::Kind::copied, stream);
    if (!is_placed) append(run.bytes, part);
    run.size += part.size();
  }
}

}  // namespace keel::detail
