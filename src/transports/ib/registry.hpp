// Registers the caller's memory with the device.
//
// A registration stands for pages, and nothing tells a library that an address has been mapped
// anew. So one is reused only inside a region, which its owner keeps mapped until `deregister`.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <unordered_map>
#include <utility>

#include "base/config.hpp"
#include "base/counters.hpp"
#include "base/device_key.hpp"
#include "keel/memory.hpp"
#include "transports/ib/adapter.hpp"

namespace keel::detail::ib {

struct Registration {
  [[nodiscard]] bool covers(ConstBytes piece) const noexcept {
    const std::uintptr_t offset = offset_of(piece);
    return offset <= memory.size() && piece.size() <= memory.size() - offset;
  }
  /// Where the device finds a piece that it covers.
  [[nodiscard]] std::uint64_t address_of(ConstBytes piece) const noexcept {
    return address + offset_of(piece);
  }
  [[nodiscard]] std::uintptr_t offset_of(ConstBytes piece) const noexcept {
    return reinterpret_cast<std::uintptr_t>(piece.data()) -
           reinterpret_cast<std::uintptr_t>(memory.data());
  }

  Owned<ibv_mr> handle{};
  ConstBytes memory;
  std::uint64_t address = 0;
};

/// Keeps memory registered.
using Pin = std::shared_ptr<const Registration>;

/// Transfers of at most this are always copied.
inline constexpr std::size_t copied_bytes = 8192;

class Registry : Pinned {
 public:
  Registry(const Config& config, Counters& counters) : config_(config), counters_(counters) {}

  /// It comes before any registration. `adapter` must outlive this object.
  void attach(const Adapter& adapter);

  void add_region(Region id, MutableBytes memory);
  [[nodiscard]] DeviceKey expose(Region id, MutableBytes memory, Rights rights);
  void remove_region(Region id, MutableBytes memory);

  /// The registration of a region that holds `piece`, for any local use and for remote reads.
  [[nodiscard]] Pin find(ConstBytes piece);
  [[nodiscard]] bool is_worth_pinning(ConstBytes piece) const noexcept {
    return piece.size() >= config_.ib_pin_threshold_bytes;
  }
  /// A registration for one use; null if the system or a setting forbids it.
  [[nodiscard]] Pin pin(ConstBytes piece, unsigned access);

 private:
  // Its pin is not that of the region's key, which has to go at once while transfers go on.
  struct Buffer {
    MutableBytes memory;
    Pin pin{};
    bool is_refused = false;
  };

  const Config& config_;
  Counters& counters_;
  const Adapter* adapter_ = nullptr;
  std::uint64_t next_address_ = 0;
  std::map<std::pair<const std::byte*, Region>, Buffer> buffers_;
  std::unordered_map<Region, Pin> exposed_;
};

}  // namespace keel::detail::ib
