// A large, sparse memory file from which regions are cut, so that they need no descriptor each.
//
// No offset is handed out twice. A peer that was stopped in the middle of a store can therefore
// harm nothing when it goes on, and freeing a region need not wait for anybody.
#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <tuple>

#include "rma/shared_file.hpp"

namespace keel::detail {

/// What the regions of one arena have in common. It is set for the arena as a whole, because the
/// kernel keeps a mapping for each stretch that differs, and allows a process some 65,000.
struct Placement {
  [[nodiscard]] static Placement of(std::size_t size_bytes, std::optional<int> numa_node) noexcept;
  bool operator<(const Placement& other) const noexcept {
    return std::tie(unit_bytes, numa_node) < std::tie(other.unit_bytes, other.numa_node);
  }

  std::size_t unit_bytes;  // a page, or a huge page
  std::optional<int> numa_node;
};

class Arena {
 public:
  /// An arena that can hold at least one region of `size_bytes`.
  static Result<std::shared_ptr<Arena>> create_for(std::size_t size_bytes,
                                                   const Placement& placement);
  /// Whether a region of this size gets an arena to itself.
  [[nodiscard]] static bool needs_its_own(std::size_t size_bytes) noexcept;

  Arena(SharedFile file, Pages pages, std::size_t unit_bytes) noexcept
      : file_(std::move(file)), pages_(pages), unit_bytes_(unit_bytes) {}
  Arena(const Arena&) = delete;
  Arena& operator=(const Arena&) = delete;
  /// Peers may still have it mapped, which must not keep its pages.
  ~Arena() { release(file_.mapping.bytes()); }

  /// Nothing if it does not fit.
  [[nodiscard]] std::optional<MutableBytes> cut(std::size_t size_bytes);
  /// Gives the pages of what was cut back to the system.
  void release(MutableBytes memory) const;

  [[nodiscard]] const FileName& name() const noexcept { return file_.name; }
  [[nodiscard]] std::size_t offset_of(MutableBytes memory) const noexcept {
    return static_cast<std::size_t>(memory.data() - file_.mapping.bytes().data());
  }

 private:
  SharedFile file_;
  Pages pages_;
  std::size_t unit_bytes_;
  std::size_t used_bytes_ = 0;
};

}  // namespace keel::detail
