// Registered buffers of one size, through which messages and small transfers are copied.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "base/non_movable.hpp"
#include "keel/buffers.hpp"
#include "transports/ib/verbs.hpp"

namespace keel::detail::ib {

/// Zeroed, registered memory of Keel's own, which a forked child does not share.
class PinnedPages : NonMovable {
 public:
  static Result<std::unique_ptr<PinnedPages>> create(ibv_pd& domain, std::size_t size_bytes,
                                                     unsigned access);
  ~PinnedPages();

  [[nodiscard]] MutableBytes bytes() const noexcept { return bytes_; }
  [[nodiscard]] const ibv_mr& registration() const noexcept { return *registration_; }

 private:
  PinnedPages() = default;

  MutableBytes bytes_;
  Owned<ibv_mr> registration_;
};

struct Slot {
  std::byte* data;
  std::uint32_t key;

  [[nodiscard]] ibv_sge first(std::size_t size_bytes) const noexcept {
    return {reinterpret_cast<std::uintptr_t>(data), static_cast<std::uint32_t>(size_bytes), key};
  }
};

/// It grows on demand, and keeps its memory.
class SlotPool : NonMovable {
 public:
  explicit SlotPool(ibv_pd& domain) : domain_(domain) {}

  [[nodiscard]] std::optional<Error> grow() noexcept;
  [[nodiscard]] bool has_free() const noexcept { return !free_.empty(); }
  /// One must be free.
  [[nodiscard]] Slot& take() noexcept {
    Slot* slot = free_.back();
    free_.pop_back();
    return *slot;
  }
  void give_back(Slot& slot) noexcept { free_.push_back(&slot); }

 private:
  static constexpr std::size_t slots_per_block = 32;

  struct Block {
    std::unique_ptr<PinnedPages> pages;
    std::array<Slot, slots_per_block> slots{};
  };

  [[nodiscard]] std::optional<Error> add_block();

  ibv_pd& domain_;
  std::vector<std::unique_ptr<Block>> blocks_;
  std::vector<Slot*> free_;  // has room for all
};

}  // namespace keel::detail::ib
