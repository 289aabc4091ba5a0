// An arena is a large, sparse memory file that holds many regions, so that they share a descriptor.
//
// No offset is handed out twice, so a peer's late read cannot find another region. Only the part
// that holds regions is accessible, since `mlockall` fills every page that is.
#pragma once

#include <algorithm>
#include <compare>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "keel/memory.hpp"
#include "mem/shared_file.hpp"
#include "util/non_movable.hpp"

namespace keel::detail {

inline constexpr std::size_t largest_region_bytes = std::size_t{1} << 56;

/// Rounds up. Even an empty region takes a unit, so that its offset is its own.
[[nodiscard]] constexpr std::size_t whole_units(std::size_t size_bytes,
                                                std::size_t unit_bytes) noexcept {
  return (std::max<std::size_t>(size_bytes, 1) + unit_bytes - 1) / unit_bytes * unit_bytes;
}

/// What the regions of one arena have in common. It is set for the arena as a whole, because the
/// kernel keeps a mapping (VMA) for each range that differs, and allows a process some 65,000.
struct Placement {
  [[nodiscard]] static Placement of(std::size_t size_bytes, std::optional<int> numa_node) noexcept;
  // NOLINTNEXTLINE(modernize-use-nullptr): clang-tidy 14 misreads the defaulted comparison
  auto operator<=>(const Placement&) const = default;

  std::size_t unit_bytes;  // a page, or a huge page
  std::optional<int> numa_node;
};

class Arena : NonMovable {
 public:
  /// An arena that can hold at least one region of `size_bytes`.
  static Result<std::shared_ptr<Arena>> create_for(std::size_t size_bytes,
                                                   const Placement& placement);
  /// An arena for one region, which starts at `options.address`.
  static Result<std::shared_ptr<Arena>> create_at(std::size_t size_bytes,
                                                  const AllocateOptions& options);
  /// Whether a region of this size gets an arena to itself.
  [[nodiscard]] static bool needs_its_own(std::size_t size_bytes) noexcept;

  Arena(SharedFile file, Pages pages, std::size_t unit_bytes, bool is_common);
  /// Frees all pages, even if peers still have the file mapped.
  ~Arena() { punch(0, file_.size_bytes); }

  /// Allocates a region from the arena. Empty if it does not fit.
  [[nodiscard]] std::optional<MutableBytes> cut(std::size_t size_bytes) noexcept;
  /// Frees the pages of a region from `cut`. True if that has released a whole stretch.
  bool free_region(MutableBytes memory) noexcept;

  /// Whether it is for many regions.
  [[nodiscard]] bool is_common() const noexcept { return is_common_; }
  [[nodiscard]] const FileName& name() const noexcept { return file_.name; }
  [[nodiscard]] std::size_t offset_of(MutableBytes memory) const noexcept {
    return static_cast<std::size_t>(memory.data() - file_.mapping.bytes().data());
  }

 private:
  void punch(std::size_t offset, std::size_t size_bytes) const noexcept;

  SharedFile file_;
  Pages pages_;
  std::size_t unit_bytes_;
  std::size_t used_bytes_ = 0;
  bool is_common_;
  bool locks_regions_ = locks_new_mappings();
  /// How many regions reach into each stretch of 2 MiB. One that is used up and has none left is
  /// released: it becomes inaccessible. A region with an arena of its own is not counted.
  std::vector<std::uint16_t> region_counts_;
};

}  // namespace keel::detail
