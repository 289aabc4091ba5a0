// The receive buffers that all of a worker's lanes share. It holds one for each credit that has
// been promised to a peer, so no send finds it empty.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>

#include "transports/ib/adapter.hpp"
#include "transports/ib/slots.hpp"

namespace keel::detail::ib {

class ReceiveQueue : NonMovable {
 public:
  ReceiveQueue(const Adapter& adapter, const Config& config);

  [[nodiscard]] std::optional<Error> open();
  [[nodiscard]] ibv_srq* handle() const noexcept { return queue_.get(); }

  /// How many more may be promised beyond what each lane cannot do without.
  [[nodiscard]] std::size_t budget() const noexcept;
  [[nodiscard]] std::optional<Error> promise(std::size_t count);
  void withdraw(std::size_t count) noexcept { promised_ -= count; }

  /// The buffer that a completion has filled; null if it is no receive's.
  [[nodiscard]] static Slot* slot_of(const ibv_wc& completion) noexcept {
    // NOLINTNEXTLINE(performance-no-int-to-ptr): the device hands back what `post` has given it
    return (completion.wr_id & 1) == 0 ? nullptr : reinterpret_cast<Slot*>(completion.wr_id - 1);
  }
  void recycle(Slot& slot) noexcept {
    batch_[batched_++] = &slot;
    if (batched_ == batch_.size()) post();
  }
  /// The code with which the device has refused buffers, or zero.
  [[nodiscard]] int fault() const noexcept { return fault_; }

 private:
  static constexpr std::size_t batch_size = 16;
  // For the buffers that have been read, and have not been posted again yet.
  static constexpr std::size_t spare = 2 * batch_size;

  void post() noexcept;

  const Adapter& adapter_;
  const Config& config_;
  SlotPool slots_;
  Owned<ibv_srq> queue_;
  std::size_t capacity_ = 0;
  std::size_t owned_ = 0;
  std::size_t promised_ = 0;
  std::array<Slot*, batch_size> batch_{};
  std::size_t batched_ = 0;
  int fault_ = 0;
};

}  // namespace keel::detail::ib
