// Registers the caller's memory with the device.
//
// A registration stands for pages, and nothing tells a library that an address has been mapped
// anew. So one is reused only inside a region, which its owner keeps mapped until `deregister`.
//
// Any connected peer can use any rkey. So a registration has no remote right that its use does not
// need, and one that reaches beyond a single payload has none that its region lacks.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <utility>

#include "base/config.hpp"
#include "base/counters.hpp"
#include "transports/ib/adapter.hpp"
#include "transports/transport.hpp"

namespace keel::detail::ib {

/// Keeps memory registered, under its own addresses.
using Pin = std::shared_ptr<const ibv_mr>;

/// Transfers of at most this are always copied.
inline constexpr std::size_t copied_bytes = 8192;

[[nodiscard]] inline std::uint64_t address_of(ConstBytes piece) noexcept {
  return reinterpret_cast<std::uintptr_t>(piece.data());
}

[[nodiscard]] inline bool covers(ConstBytes memory, ConstBytes piece) noexcept {
  const std::uint64_t offset = address_of(piece) - address_of(memory);
  return offset <= memory.size() && piece.size() <= memory.size() - offset;
}

[[nodiscard]] inline ConstBytes memory_of(const ibv_mr& registration) noexcept {
  return {static_cast<const std::byte*>(registration.addr), registration.length};
}

class Registry : NonMovable {
 public:
  Registry(const Config& config, Counters& counters) : config_(config), counters_(counters) {}

  /// It comes before any registration. `adapter` must outlive this object.
  void attach(const Adapter& adapter);

  // As in `Transport`.
  void add_region(Region id, MutableBytes memory, const RegionTraits& traits) noexcept;
  [[nodiscard]] Registrar prepare_registration(MutableBytes memory, Rights rights);
  void remove_region(Region id, MutableBytes memory) {
    buffers_.erase({memory.data(), id});
    ++removals_;
  }
  [[nodiscard]] std::uint64_t removals() const noexcept { return removals_; }

  /// The registration of a region that holds `piece`, for any local use.
  [[nodiscard]] Pin find(ConstBytes piece) noexcept;
  /// A registration by which a peer can read `payload`; null if that is better streamed.
  [[nodiscard]] Pin register_for_remote_read(ConstBytes payload) noexcept;
  [[nodiscard]] bool is_worth_pinning(ConstBytes piece) const noexcept {
    return piece.size() >= config_.ib_pin_threshold_bytes;
  }
  /// A registration for one use; null if the system or a setting forbids it.
  [[nodiscard]] Pin pin(ConstBytes piece, unsigned access) noexcept;

 private:
  // Its pin is not that of the region's key, which has to go at once while transfers go on.
  struct Buffer {
    MutableBytes memory;
    RegionTraits traits;
    Pin pin{};
    unsigned access = 0;  // of the pin
    bool is_refused = false;
  };

  [[nodiscard]] Buffer* buffer_around(ConstBytes piece) noexcept;
  [[nodiscard]] Pin pin_whole(Buffer& buffer, unsigned access) noexcept;
  [[nodiscard]] bool is_allocated(ConstBytes piece) noexcept;
  [[nodiscard]] bool may_pin(ConstBytes piece) noexcept;

  const Config& config_;
  Counters& counters_;
  const Adapter* adapter_ = nullptr;
  std::uint64_t next_address_ = 0;
  std::uint64_t removals_ = 0;
  std::map<std::pair<const std::byte*, Region>, Buffer> buffers_;
};

}  // namespace keel::detail::ib
