// A large, sparse memory file from which regions are cut, so that they need no descriptor each.
//
// No offset is handed out twice. A peer that was stopped in the middle of a store can therefore
// harm nothing when it goes on, and freeing a region need not wait for anybody.
#pragma once

#include <cstddef>
#include <memory>
#include <optional>

#include "rma/shared_file.hpp"

namespace keel::detail {

class Arena {
 public:
  /// An arena that can hold at least one region of `size_bytes`.
  static Result<std::shared_ptr<Arena>> create_for(std::size_t size_bytes, bool may_use_huge_pages);
  /// Whether a region of this size gets an arena to itself.
  [[nodiscard]] static bool needs_its_own(std::size_t size_bytes) noexcept;

  Arena(SharedFile file, Pages pages) noexcept : file_(std::move(file)), pages_(pages) {}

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
  std::size_t used_bytes_ = 0;
};

/// Makes the pages of `memory`, which nobody has touched, lie on `node`.
[[nodiscard]] std::optional<Error> place_on_node(MutableBytes memory, int node);

}  // namespace keel::detail
