// Memory that processes share: size-sealed memory files, and their mappings.
#pragma once

#include <cstddef>
#include <cstdint>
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

/// Owns a shared mapping. A forked child does not get the memory.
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

  /// Maps the first `size_bytes` of `file`, which may then be closed. It touches no page.
  static Result<Mapping> map(const Descriptor& file, std::size_t size_bytes,
                             Access access = Access::read_write);

  [[nodiscard]] MutableBytes bytes() const noexcept { return bytes_; }
  /// False if this is empty, or was inherited through `fork`.
  [[nodiscard]] bool is_mapped() const noexcept;

 private:
  MutableBytes bytes_;
  std::uint32_t fork_count_ = 0;
};

}  // namespace keel::detail
