// A packer and unpacker over one buffer. It detects each call that Keel's contract does not allow.
#pragma once

#include "keel/buffers.hpp"

namespace keel::detail::sim {

class PackedPayload final : public Packer, public Unpacker {
 public:
  /// One call of `pack` gives at most `step_bytes`.
  PackedPayload(MutableBytes memory, std::size_t step_bytes) noexcept
      : memory_(memory), step_bytes_(step_bytes) {}

  std::size_t pack(std::size_t offset, MutableBytes into) noexcept override;
  void unpack(std::size_t offset, ConstBytes piece) noexcept override;

  void rewind() noexcept { next_ = 0; }
  /// The operation has completed, so no call may follow.
  void retire() noexcept {
    memory_ = {};
    next_ = 0;
  }
  [[nodiscard]] bool was_misused() const noexcept { return was_misused_; }

 private:
  MutableBytes memory_;
  std::size_t step_bytes_;
  std::size_t next_ = 0;
  bool was_misused_ = false;
};

}  // namespace keel::detail::sim
