// Memory that processes share: size-sealed memory files, and their mappings.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>

#include "base/descriptor.hpp"
#include "keel/buffers.hpp"
#include "keel/status.hpp"

namespace keel::detail {

/// Huge pages come from the pool that the administrator has reserved.
enum class Pages { normal, huge };

/// Makes a zeroed memory file whose size nobody can change, so that no access to a mapping of it
/// can raise SIGBUS. `name` shows in /proc/PID/maps.
Result<Descriptor> make_sealed_file(const char* name, std::size_t size_bytes,
                                    Pages pages = Pages::normal);

/// The size of a file from a peer; `protocol_error` unless it is like one from `make_sealed_file`.
Result<std::size_t> sealed_file_size(const Descriptor& file, Pages largest = Pages::normal);

[[nodiscard]] Pages pages_of(const Descriptor& file) noexcept;

/// Whether the program has called `mlockall` with `MCL_FUTURE`.
[[nodiscard]] bool locks_new_mappings() noexcept;
/// Undoes `mlockall` for whole pages.
void unlock_pages(MutableBytes pages) noexcept;
/// Frees whole pages of a shared mapping, which then read as zeros. If they are locked, all of
/// `around` is unlocked first, so that the mapping is not split.
void free_shared_pages(MutableBytes pages, MutableBytes around) noexcept;

enum class NumaPolicy { preferred, bound };
/// False, with `errno`, if the system refuses.
bool set_numa_node(MutableBytes pages, unsigned node, NumaPolicy policy) noexcept;

/// Owns a shared mapping. Neither a forked child nor a core dump gets the memory: a dump would
/// fill the file's holes, which the other processes would keep.
class Mapping {
 public:
  enum class Access { read_only, read_write };

  Mapping() noexcept = default;
  Mapping(Mapping&& other) noexcept
      : bytes_(std::exchange(other.bytes_, {})), fork_count_(other.fork_count_) {}
  Mapping& operator=(Mapping&& other) noexcept {
    Mapping taken(std::move(other));
    std::swap(bytes_, taken.bytes_);
    std::swap(fork_count_, taken.fork_count_);
    return *this;
  }
  Mapping(const Mapping&) = delete;
  Mapping& operator=(const Mapping&) = delete;
  ~Mapping();

  /// Maps a part of `file`, which may then be closed. It touches and locks no page, even after
  /// `mlockall`.
  static Result<Mapping> map(const Descriptor& file, std::size_t size_bytes,
                             Access access = Access::read_write, std::size_t offset = 0);

  /// Maps more of the file, up to `size_bytes` in all, and may move. False if that is refused.
  [[nodiscard]] bool grow(std::size_t size_bytes) noexcept;
  /// The same, but false if the addresses after it are taken.
  [[nodiscard]] bool grow_in_place(std::size_t size_bytes) noexcept;
  /// Keeps the first `size_bytes`, and moves them to the middle of the addresses that it had. The
  /// kernel fills a gap from one end, so that leaves room for `grow_in_place`.
  void shrink_with_room(std::size_t size_bytes) noexcept;

  /// Moves it to `address`. Unless it may `replace` what is there, those addresses must be free.
  [[nodiscard]] std::optional<Error> move_to(void* address, bool replaces) noexcept;

  [[nodiscard]] MutableBytes bytes() const noexcept { return bytes_; }
  /// False if this is empty, or was inherited through `fork`.
  [[nodiscard]] bool is_mapped() const noexcept;

 private:
  MutableBytes bytes_;
  std::uint32_t fork_count_ = 0;
};

}  // namespace keel::detail
