// CMA reads, by process_vm_readv(2).
#include "transports/shm/cma.hpp"

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>

#include "transports/shm/barrier.hpp"

namespace keel::detail::shm {
namespace {

constexpr std::size_t pieces_per_call = 64;
constexpr std::size_t bytes_per_call = std::size_t{1} << 30;  // the kernel stops short of 2 GiB

// The first words of the peer's `Control`, which each read fetches after its data.
struct Proof {
  std::uint64_t cookie;
  std::uint64_t closed;
};
static_assert(offsetof(Control, cookie) == offsetof(Proof, cookie) &&
              offsetof(Control, closed) == offsetof(Proof, closed));

iovec remote_piece(std::uint64_t address, std::size_t size_bytes) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): only the kernel follows it
  return {reinterpret_cast<void*>(address), size_bytes};
}

void wipe(std::span<const iovec> pieces, std::size_t size_bytes) {
  for (const iovec& piece : pieces) {
    const std::size_t part_bytes = std::min(piece.iov_len, size_bytes);
    std::memset(piece.iov_base, 0, part_bytes);
    size_bytes -= part_bytes;
  }
}

}  // namespace

ReadResult CmaReader::read(std::uint64_t address, std::span<const MutableBytes> into) noexcept {
  if (!may_work()) return ReadResult::refused;
  std::array<iovec, pieces_per_call + 1> local;  // NOLINT(*-member-init): filled as far as used
  std::size_t count = 0;
  std::size_t size_bytes = 0;
  for (MutableBytes piece : into) {
    while (!piece.empty()) {
      if (count == pieces_per_call || size_bytes == bytes_per_call) {
        const ReadResult result =
            read_range(address, size_bytes, std::span(local).first(count + 1));
        if (result != ReadResult::done) return result;
        address += size_bytes;
        count = size_bytes = 0;
      }
      const std::size_t part_bytes = std::min(piece.size(), bytes_per_call - size_bytes);
      local[count++] = {piece.data(), part_bytes};
      size_bytes += part_bytes;
      piece = piece.subspan(part_bytes);
    }
  }
  return read_range(address, size_bytes, std::span(local).first(count + 1));
}

ReadResult CmaReader::gather(std::span<const std::uint64_t> addresses,
                             std::span<const MutableBytes> into) noexcept {
  if (!may_work()) return ReadResult::refused;
  std::array<iovec, pieces_per_call + 1> local{};
  std::array<iovec, pieces_per_call + 1> remote{};
  std::size_t size_bytes = 0;
  for (std::size_t index = 0; index < into.size(); ++index) {
    local[index] = {into[index].data(), into[index].size()};
    remote[index] = remote_piece(addresses[index], into[index].size());
    size_bytes += into[index].size();
  }
  return read_once(std::span(remote).first(into.size() + 1), size_bytes,
                   std::span(local).first(into.size() + 1));
}

ReadResult CmaReader::read_range(std::uint64_t address, std::size_t size_bytes,
                                 std::span<iovec> local) noexcept {
  std::array remote{remote_piece(address, size_bytes), iovec{}};
  return read_once(remote, size_bytes, local);
}

ReadResult CmaReader::read_once(std::span<iovec> remote, std::size_t size_bytes,
                                std::span<iovec> local) noexcept {
  // Pairs with the store in `Segment::join`.
  const std::uint64_t proof_address = peer_->address.load(std::memory_order_acquire);
  if (proof_address == 0) return ReadResult::refused;
  if (peer_->closed.load(std::memory_order_relaxed) != 0) return ReadResult::revoked;

  // One call reads one address space, and only the peer's has this lane's cookie at that address.
  // So another process that has been given the peer's PID is detected.
  Proof proof{};
  local.back() = {&proof, sizeof proof};
  remote.back() = remote_piece(proof_address, sizeof proof);
  const ssize_t copied =
      process_vm_readv(pid_, local.data(), local.size(), remote.data(), remote.size(), 0);
  const int code = errno;

  // Pairs with the fence in `ShmLane::close`: if the copy saw anything that the peer wrote after
  // reusing its buffers, this load sees that it has closed.
  full_fence();
  const bool is_revoked = peer_->closed.load(std::memory_order_relaxed) != 0;
  const bool is_whole = copied == static_cast<ssize_t>(size_bytes + sizeof proof);
  if (!is_revoked && is_whole && proof.closed == 0 &&
      proof.cookie == peer_->cookie.load(std::memory_order_relaxed)) {
    return ReadResult::done;
  }
  // The bytes may be what the peer has stored there since, or those of another process.
  if (copied > 0) wipe(local, static_cast<std::size_t>(copied));
  if (is_revoked) return ReadResult::revoked;
  // EFAULT and ENOMEM concern only this buffer or this moment.
  if (is_whole || (copied < 0 && code != EFAULT && code != ENOMEM)) pid_ = 0;
  return ReadResult::refused;
}

}  // namespace keel::detail::shm
