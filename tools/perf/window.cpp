// Lays out a window's buffers, and reports a corrupt payload.
#include "perf/window.hpp"

#include <fmt/core.h>

#include <stdexcept>

namespace keel::perf {

Window::Window(Session& session, const Step& step, Direction direction)
    : session_(session),
      operation_(direction == Direction::out ? "sending" : "receiving"),
      is_fetched_(direction == Direction::fetched),
      fills_(step.verify && direction != Direction::in),
      checks_(step.verify && direction != Direction::out),
      slots_(step.window),
      next_(slots_.begin()) {
  const std::size_t stride_bytes = step.verify ? step.size_bytes : 0;
  const MutableBytes memory = session.allocate(stride_bytes * (step.window - 1) + step.size_bytes);
  for (std::size_t index = 0; index < slots_.size(); ++index) {
    slots_[index].buffer = memory.subspan(index * stride_bytes, step.size_bytes);
  }
}

void Window::check(const Slot& slot) {
  if (const auto offset = find_mismatch(slot.buffer, slot.sequence)) {
    throw std::runtime_error(fmt::format("message {} of {} bytes is wrong at byte {}",
                                         slot.sequence, slot.buffer.size(), *offset));
  }
}

}  // namespace keel::perf
