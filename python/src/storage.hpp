// The memory of a receive that allocates for its message. It needs no GIL.
#pragma once

#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>
#include <memory>

#include "keel/buffers.hpp"

namespace keel::python {

class Storage final : public Unpacker {
 public:
  std::optional<MutableBytes> place(std::size_t size_bytes) noexcept override {
    // Faulting small pages in would take longer than the copy.
    constexpr std::size_t huge_page_bytes = std::size_t{2} << 20;
    const bool is_huge = size_bytes >= 2 * huge_page_bytes;
    void* start = nullptr;
    has_failed_ = posix_memalign(&start, is_huge ? huge_page_bytes : alignment, size_bytes) != 0;
    if (has_failed_) return MutableBytes();
    if (is_huge) madvise(start, size_bytes, MADV_HUGEPAGE);
    memory_.reset(start);
    return bytes_ = {static_cast<std::byte*>(start), size_bytes};
  }
  void unpack(std::size_t /*offset*/, ConstBytes whole) noexcept override {
    if (place(whole.size()); !has_failed_) std::ranges::copy(whole, bytes_.begin());
  }

  [[nodiscard]] bool has_failed() const noexcept { return has_failed_; }
  [[nodiscard]] MutableBytes bytes() const noexcept { return bytes_; }
  /// Once the receive has ended.
  [[nodiscard]] std::shared_ptr<const void> share() {
    if (memory_) shared_ = std::move(memory_);
    return shared_;
  }

 private:
  struct Free {
    void operator()(void* start) const noexcept { std::free(start); }
  };

  static constexpr std::size_t alignment = 64;

  std::unique_ptr<void, Free> memory_;
  std::shared_ptr<const void> shared_;
  MutableBytes bytes_;
  bool has_failed_ = false;
};

}  // namespace keel::python
