// How the simulator learns of each step that a worker's state machines take.
#pragma once

#include <cstdint>

namespace keel::detail {

struct Step {
  const void* row;       // its address in the transition table
  std::uint64_t object;  // the ID of the request, message or endpoint
};

class StepObserver {
 public:
  virtual void on_step(const Step& step) = 0;

 protected:
  ~StepObserver() = default;
};

}  // namespace keel::detail
