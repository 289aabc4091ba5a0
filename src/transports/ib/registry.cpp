// Gives each region's key device addresses of its own, and finds the region around a buffer.
#include "transports/ib/registry.hpp"

#include "base/bytes.hpp"
#include "base/crypto.hpp"
#include "base/log.hpp"

namespace keel::detail::ib {
namespace {

// A device address agrees with the real one below this. Some drivers choose a page size of up to
// this much by the real address alone, and would else reach other memory.
constexpr std::uint64_t stride_bytes = std::uint64_t{1} << 31;
constexpr std::uint64_t first_address = std::uint64_t{1} << 57;  // above every real one
constexpr std::uint64_t address_limit = std::uint64_t{1} << 63;

bool has_right(Rights rights, Rights right) { return (rights | right) == rights; }

Pin register_at(ibv_pd& domain, ConstBytes memory, std::uint64_t address, unsigned access,
                LogLevel log_level) {
  Owned<ibv_mr> made(ibv_reg_mr_iova2(&domain, const_cast<std::byte*>(memory.data()), memory.size(),
                                      address, access));
  if (made) return made;
  const Error error = verbs_error("cannot pin memory for RDMA, so it is copied instead", errno);
  if (error.status == Status::limit_reached) warn_once(log_level, error.message);
  return nullptr;
}

}  // namespace

void Registry::attach(const Adapter& adapter) {
  adapter_ = &adapter;
  // At random, so that another worker's key is wrong here too.
  std::uint32_t strides = 0;
  fill_random(writable_bytes_of(strides));
  next_address_ = first_address + strides / 4 * stride_bytes;
}

Pin Registry::pin(ConstBytes piece, unsigned access) {
  if (!config_.ib_zero_copy) return nullptr;
  Pin made = register_at(*adapter_->domain, piece, address_of(piece), access, config_.log_level);
  if (made) ++counters_.ib_registrations;
  return made;
}

void Registry::add_region(Region id, MutableBytes memory) {
  if (memory.size() > copied_bytes) buffers_.emplace(std::pair(memory.data(), id), Buffer{memory});
}

Exposer Registry::prepare_exposure(MutableBytes memory, Rights rights) {
  const bool has_atomics =
      has_right(rights, Rights::atomic) && adapter_->limits.atomic_cap == IBV_ATOMIC_GLOB;
  unsigned access = has_atomics ? IBV_ACCESS_REMOTE_ATOMIC | IBV_ACCESS_LOCAL_WRITE : 0;
  if (has_right(rights, Rights::write)) access |= IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_LOCAL_WRITE;
  if (has_right(rights, Rights::read)) access |= IBV_ACCESS_REMOTE_READ;
  const std::uint64_t skipped_bytes = address_of(memory) % stride_bytes;
  const std::uint64_t span_bytes =
      ((skipped_bytes + memory.size()) / stride_bytes + 1) * stride_bytes;
  if (access == 0 || memory.empty() || !adapter_->takes_device_addresses() ||
      span_bytes > address_limit - next_address_) {
    return {};
  }
  const std::uint64_t address =
      std::exchange(next_address_, next_address_ + span_bytes) + skipped_bytes;
  return [=, domain = adapter_->domain.get(), log_level = config_.log_level]() -> Exposure {
    const Pin made = register_at(*domain, memory, address, access, log_level);
    if (!made) return {};
    return {{address, made->rkey, has_atomics ? DeviceKey::has_atomics : 0}, made};
  };
}

// Of regions that overlap, only the one that starts last is considered.
Pin Registry::find(ConstBytes piece) {
  const auto next = buffers_.upper_bound({piece.data(), Region{UINT64_MAX}});
  if (next == buffers_.begin()) return nullptr;
  Buffer& buffer = std::prev(next)->second;
  if (buffer.is_refused || !covers(buffer.memory, piece)) return nullptr;
  if (!buffer.pin) buffer.pin = pin(buffer.memory, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ);
  buffer.is_refused = !buffer.pin;
  return buffer.pin;
}

}  // namespace keel::detail::ib
