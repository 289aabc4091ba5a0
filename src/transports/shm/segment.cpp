// Makes, checks and places a lane's memory.
#include "transports/shm/segment.hpp"

#include <numa.h>
#include <sched.h>
#include <sys/mman.h>

#include <bit>
#include <utility>

#include "base/bytes.hpp"
#include "base/crypto.hpp"
#include "base/error.hpp"

namespace keel::detail::shm {
namespace {

// The NUMA policy is only a hint, so failures are ignored.
void prefer_this_node(const Ring& ring) {
  static const bool has_many_nodes = numa_available() >= 0 && numa_max_node() > 0;
  unsigned node = 0;
  if (!has_many_nodes || getcpu(nullptr, &node) != 0) return;
  set_numa_node({ring.start, ring.size_bytes}, node, NumaPolicy::preferred);
}

}  // namespace

void Ring::close_extension() const noexcept {
  mprotect(start + short_lap_bytes, size_bytes - short_lap_bytes, PROT_NONE);
}

bool Ring::open_extension() const noexcept {
  return mprotect(start + short_lap_bytes, size_bytes - short_lap_bytes, PROT_READ | PROT_WRITE) ==
         0;
}

void Ring::populate_extension() const noexcept {
#ifdef MADV_POPULATE_WRITE
  madvise(start + short_lap_bytes, size_bytes - short_lap_bytes, MADV_POPULATE_WRITE);
#endif
}

Result<Descriptor> make_segment_file(std::size_t ring_bytes) {
  return make_sealed_file("keel-lane", 2 * ring_bytes);
}

Result<Segment> Segment::map(const Descriptor& file, Side side) {
  const Result<std::size_t> size = sealed_file_size(file);
  if (!size) return size.error();
  const std::size_t ring_bytes = size.value() / 2;
  if (!std::has_single_bit(size.value()) || ring_bytes < min_ring_bytes ||
      ring_bytes > max_ring_bytes) {
    return make_error(Status::protocol_error, "{} bytes do not make two rings", size.value());
  }
  Result<Mapping> mapping = Mapping::map(file, size.value());
  if (!mapping) return mapping.error();

  std::byte* start = mapping->bytes().data();
  madvise(start, size.value(), MADV_NOHUGEPAGE);  // or an idle lane could cost a huge page
  Segment segment{
      std::move(mapping).value(), {start, ring_bytes}, {start + ring_bytes, ring_bytes}, side};
  if (side == Side::acceptor) std::swap(segment.outgoing, segment.incoming);
  prefer_this_node(segment.incoming);
  return segment;
}

void Segment::join(std::uint64_t capabilities) const {
  std::uint64_t cookie = 0;
  fill_random(writable_bytes_of(cookie));
  Control& control = outgoing.control();
  control.cookie.store(cookie, std::memory_order_relaxed);
  control.capabilities.store(capabilities, std::memory_order_relaxed);
  // Pairs with the load in `CmaReader::read_once`.
  control.address.store(reinterpret_cast<std::uintptr_t>(&control), std::memory_order_release);
}

bool Segment::peer_has_joined() const noexcept {
  return incoming.control().address.load(std::memory_order_relaxed) != 0;
}

}  // namespace keel::detail::shm
