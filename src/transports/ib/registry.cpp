// Gives each region's key device addresses of its own, and finds the region around a buffer.
#include "transports/ib/registry.hpp"

#include <sys/mman.h>
#include <unistd.h>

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

// Once `ibv_fork_init` is in effect, deregistering hands the pages to future children, and Keel's
// own memory must stay away from those.
void release_own(ibv_mr* registration) noexcept {
  const ConstBytes memory = memory_of(*registration);
  Release()(registration);
  const std::size_t before_bytes = address_of(memory) % static_cast<std::size_t>(getpagesize());
  madvise(const_cast<std::byte*>(memory.data() - before_bytes), before_bytes + memory.size(),
          MADV_DONTFORK);
}

// `is_allocated` says that the memory lies in a region from `allocate`.
Pin register_at(const Adapter& adapter, ConstBytes memory, bool is_allocated, std::uint64_t address,
                unsigned access, LogLevel log_level) noexcept {
  ibv_mr* made = ibv_reg_mr_iova2(adapter.domain.get(), const_cast<std::byte*>(memory.data()),
                                  memory.size(), address, access);
  if (made == nullptr) {
    const Error error = verbs_error("cannot pin memory for RDMA, so it is copied instead", errno);
    if (error.status == Status::limit_reached) warn_once(log_level, error.message);
    return nullptr;
  }
  try {
    return is_allocated && adapter.pinnable != Pinnable::any_memory ? Pin(made, release_own)
                                                                    : Pin(made, Release());
  } catch (const std::bad_alloc&) {
    return nullptr;  // it has been released
  }
}

}  // namespace

void Registry::attach(const Adapter& adapter) {
  adapter_ = &adapter;
  if (adapter.pinnable == Pinnable::keels_own) {
    log(config_.log_level, LogLevel::info, keels_own_explanation);
  }
  // At random, so that another worker's key is wrong here too.
  std::uint32_t strides = 0;
  fill_random(writable_bytes_of(strides));
  next_address_ = first_address + strides / 4 * stride_bytes;
}

bool Registry::may_pin(ConstBytes piece) noexcept {
  return adapter_->pinnable != Pinnable::keels_own || is_allocated(piece);
}

bool Registry::is_allocated(ConstBytes piece) noexcept {
  const Buffer* buffer = buffer_around(piece);
  return buffer != nullptr && buffer->traits.is_allocated;
}

Pin Registry::pin(ConstBytes piece, unsigned access) noexcept {
  if (!config_.ib_zero_copy || !may_pin(piece)) return nullptr;
  Pin made = register_at(*adapter_, piece, is_allocated(piece), address_of(piece), access,
                         config_.log_level);
  if (made) ++counters_.ib_registrations;
  return made;
}

// Without its entry a region is treated like any other memory, which is only slower.
void Registry::add_region(Region id, MutableBytes memory, const RegionTraits& traits) noexcept {
  if (memory.size() <= copied_bytes && !traits.is_allocated) return;
  (void)try_allocating([&] {
    buffers_.emplace(std::pair(memory.data(), id), Buffer{memory, traits});
  });
}

Registrar Registry::prepare_registration(MutableBytes memory, Rights rights) {
  const bool has_atomics =
      has_right(rights, Rights::atomic) && adapter_->limits.atomic_cap == IBV_ATOMIC_GLOB;
  unsigned access = has_atomics ? IBV_ACCESS_REMOTE_ATOMIC | IBV_ACCESS_LOCAL_WRITE : 0;
  if (has_right(rights, Rights::write)) access |= IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_LOCAL_WRITE;
  if (has_right(rights, Rights::read)) access |= IBV_ACCESS_REMOTE_READ;
  const std::uint64_t skipped_bytes = address_of(memory) % stride_bytes;
  const std::uint64_t span_bytes =
      ((skipped_bytes + memory.size()) / stride_bytes + 1) * stride_bytes;
  if (access == 0 || memory.empty() || !adapter_->takes_device_addresses() || !may_pin(memory) ||
      span_bytes > address_limit - next_address_) {
    return {};
  }
  const std::uint64_t address =
      std::exchange(next_address_, next_address_ + span_bytes) + skipped_bytes;
  const bool is_own = is_allocated(memory);
  return [=, adapter = adapter_, log_level = config_.log_level]() -> MemoryHandle {
    const Pin made = register_at(*adapter, memory, is_own, address, access, log_level);
    if (!made) return {};
    return {{address, made->rkey, has_atomics ? Rkey::has_atomics : 0}, made};
  };
}

// Of regions that overlap, only the one that starts last is considered.
Registry::Buffer* Registry::buffer_around(ConstBytes piece) noexcept {
  const auto next = buffers_.upper_bound({piece.data(), Region{UINT64_MAX}});
  if (next == buffers_.begin()) return nullptr;
  Buffer& buffer = std::prev(next)->second;
  return covers(buffer.memory, piece) ? &buffer : nullptr;
}

// A pin with more rights replaces the earlier one, which lasts as long as its transfers.
Pin Registry::pin_whole(Buffer& buffer, unsigned access) noexcept {
  if ((access & ~buffer.access) == 0) return buffer.pin;
  Pin made = buffer.is_refused ? nullptr : pin(buffer.memory, access);
  buffer.is_refused = !made;
  if (!made) return nullptr;
  buffer.access = access;
  return buffer.pin = std::move(made);
}

Pin Registry::find(ConstBytes piece) noexcept {
  Buffer* buffer = buffer_around(piece);
  return buffer == nullptr ? nullptr : pin_whole(*buffer, IBV_ACCESS_LOCAL_WRITE);
}

Pin Registry::register_for_remote_read(ConstBytes payload) noexcept {
  Buffer* buffer = buffer_around(payload);
  if (buffer != nullptr && has_right(buffer->traits.rights, Rights::read)) {
    if (Pin whole = pin_whole(*buffer, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ))
      return whole;
  }
  return is_worth_pinning(payload) ? pin(payload, IBV_ACCESS_REMOTE_READ) : nullptr;
}

}  // namespace keel::detail::ib
