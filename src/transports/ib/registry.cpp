// Gives each registration device addresses of its own, and finds the region around a buffer.
#include "transports/ib/registry.hpp"

#include "base/bytes.hpp"
#include "base/crypto.hpp"
#include "base/log.hpp"

namespace keel::detail::ib {
namespace {

// A device address agrees with the real one below this, so that the device can use huge pages.
constexpr std::uint64_t stride_bytes = std::uint64_t{2} << 20;
constexpr std::uint64_t address_limit = std::uint64_t{1} << 63;

bool has_right(Rights rights, Rights right) { return (rights | right) == rights; }

}  // namespace

void Registry::attach(const Adapter& adapter) {
  adapter_ = &adapter;
  // At random, so that another worker's key is wrong here too.
  std::uint32_t strides = 0;
  fill_random(writable_bytes_of(strides));
  next_address_ = (std::uint64_t{strides} + 1) * stride_bytes;
}

Pin Registry::pin(ConstBytes piece, unsigned access) {
  const std::uint64_t skipped_bytes = reinterpret_cast<std::uintptr_t>(piece.data()) % stride_bytes;
  const std::uint64_t span_bytes = (skipped_bytes + piece.size()) / stride_bytes * stride_bytes;
  if (!config_.ib_zero_copy || span_bytes >= address_limit - next_address_) return nullptr;
  auto made = std::make_shared<Registration>();
  made->memory = piece;
  made->address = next_address_ + skipped_bytes;
  made->handle.reset(ibv_reg_mr_iova2(adapter_->domain.get(), const_cast<std::byte*>(piece.data()),
                                      piece.size(), made->address, access));
  if (!made->handle) {
    const Error error = verbs_error("cannot pin memory for RDMA, so it is copied instead", errno);
    if (error.status == Status::limit_reached) warn_once(config_.log_level, error.message);
    return nullptr;
  }
  next_address_ += span_bytes + stride_bytes;
  ++counters_.ib_registrations;
  return made;
}

void Registry::add_region(Region id, MutableBytes memory) {
  if (memory.size() > copied_bytes) buffers_.emplace(std::pair(memory.data(), id), Buffer{memory});
}

DeviceKey Registry::expose(Region id, MutableBytes memory, Rights rights) {
  const bool has_atomics =
      has_right(rights, Rights::atomic) && adapter_->limits.atomic_cap == IBV_ATOMIC_GLOB;
  unsigned access = has_atomics ? IBV_ACCESS_REMOTE_ATOMIC | IBV_ACCESS_LOCAL_WRITE : 0;
  if (has_right(rights, Rights::write)) access |= IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_LOCAL_WRITE;
  if (has_right(rights, Rights::read)) access |= IBV_ACCESS_REMOTE_READ;
  const Pin made = access == 0 || memory.empty() ? nullptr : pin(memory, access);
  if (!made) return {};
  exposed_[id] = made;
  return {made->address, made->handle->rkey, has_atomics ? DeviceKey::has_atomics : 0};
}

void Registry::remove_region(Region id, MutableBytes memory) {
  exposed_.erase(id);
  buffers_.erase({memory.data(), id});
}

// Of regions that overlap, only the one that starts last is considered.
Pin Registry::find(ConstBytes piece) {
  const auto next = buffers_.upper_bound({piece.data(), Region{UINT64_MAX}});
  if (next == buffers_.begin()) return nullptr;
  Buffer& buffer = std::prev(next)->second;
  if (buffer.is_refused || !Registration{.memory = buffer.memory}.covers(piece)) return nullptr;
  if (!buffer.pin) buffer.pin = pin(buffer.memory, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ);
  buffer.is_refused = !buffer.pin;
  return buffer.pin;
}

}  // namespace keel::detail::ib
