// Carries out direct access, and leaves nothing behind where the owner revokes it.
#include "core/endpoint/rma_mapped.hpp"

#include <algorithm>
#include <chrono>
#include <string_view>
#include <utility>

#include "base/fence.hpp"
#include "base/log.hpp"
#include "mem/store_guard.hpp"

namespace keel::detail {
namespace {

// What a get may read, and so take in pages, after its region has gone.
constexpr std::size_t get_step_bytes = std::size_t{64} << 10;

bool has_window(RmaInitiator& initiator, const KeyFields& key) {
  return initiator.peer_process != 0 && initiator.window.open(initiator.peer_process, key);
}

// A worker that ends closes its lanes and then drops its regions. That is no fault of the key's,
// so the operation goes by packets, and fails with its endpoint.
DirectOutcome refuse_key(const RmaInitiator& initiator) {
  if (!initiator.endpoint.lane->was_peer_there()) return std::nullopt;
  return Status::invalid_key;
}

// A target that only polls its memory would wait for ever, with nothing to show why.
[[gnu::cold]] void warn_of_missing_rseq(RmaInitiator& initiator) noexcept {
  if (std::exchange(initiator.has_warned_of_rseq, true)) return;
  const std::string_view reason = explain_missing_rseq();
  if (!reason.empty()) warn_once(initiator.endpoint.worker.config.log_level, reason);
}

// Huge pages of a region that has gone must be let go even if no access follows.
void check_huge_pages(void* owner) {
  constexpr std::chrono::seconds period{1};
  auto& initiator = *static_cast<RmaInitiator*>(owner);
  Platform& platform = initiator.endpoint.worker.platform;
  initiator.window.unmap_released();
  if (!initiator.window.holds_huge_pages()) return;
  initiator.huge_page_check.start(platform.timers(), platform.now() + period, owner,
                                  check_huge_pages);
}

std::byte* locate(RmaInitiator& initiator, const KeyFields& key) {
  std::byte* start = initiator.window.locate(key);
  if (initiator.window.holds_huge_pages() && !initiator.huge_page_check.running()) [[unlikely]] {
    Platform& platform = initiator.endpoint.worker.platform;
    initiator.huge_page_check.start(platform.timers(), platform.now(), &initiator,
                                    check_huge_pages);
  }
  return start;
}

// After a read: whether the owner still stood behind the bytes. If not, it may have reused the
// memory, and they are wiped.
bool confirm_read(const RmaInitiator& initiator, const KeyFields& key,
                  std::span<const MutableBytes> read) {
  order_earlier_loads();  // pairs with the fences in `Regions::revoke` and `ShmLane::close`
  if (initiator.window.is_live(key) && initiator.endpoint.lane->was_peer_there()) return true;
  for (const MutableBytes piece : read) std::ranges::fill(piece, std::byte{0});
  return false;
}

DirectOutcome get_mapped(RmaInitiator& initiator, const KeyFields& key, const std::byte* from,
                         std::span<const MutableBytes> buffer) {
  for (MutableBytes rest : buffer) {
    while (!rest.empty()) {
      const MutableBytes part = rest.first(std::min(rest.size(), get_step_bytes));
      copy_bytes(part.data(), from, part.size());
      if (!confirm_read(initiator, key, {&part, 1})) [[unlikely]] {
        initiator.window.clean_up_after(key);
        return refuse_key(initiator);
      }
      from += part.size();
      rest = rest.subspan(part.size());
    }
  }
  return Status::ok;
}

DirectOutcome get_across_processes(RmaInitiator& initiator, const KeyFields& key,
                                   std::uint64_t offset, std::span<const MutableBytes> buffer) {
  Lane& lane = *initiator.endpoint.lane;
  constexpr std::size_t most_pieces = std::tuple_size_v<Cursor::Batch<std::byte>>;
  while (!buffer.empty()) {
    const auto batch = buffer.first(std::min(buffer.size(), most_pieces));
    if (!lane.can_read()) return std::nullopt;
    // A read that fails may have filled a first part of the batch, so that is confirmed too.
    const bool is_read = lane.read(key.address + offset, batch) == ReadResult::done;
    if (!confirm_read(initiator, key, batch)) return refuse_key(initiator);
    if (!is_read) return std::nullopt;
    for (const MutableBytes& piece : batch) {
      offset += piece.size();
      initiator.endpoint.worker.counters.bytes_read_directly += piece.size();
    }
    buffer = buffer.subspan(batch.size());
  }
  return Status::ok;
}

}  // namespace

bool sees_directly(RmaInitiator& initiator, const KeyFields& key) {
  return has_window(initiator, key) && initiator.endpoint.lane->is_peer_there();
}

bool can_store_directly(RmaInitiator& initiator) {
  if (initiator.stores.is_ready()) return true;
  if (initiator.peer_process == 0) return false;
  if (initiator.gate == nullptr) initiator.gate = initiator.endpoint.lane->store_gate();
  if (initiator.gate == nullptr) return false;
  if (initiator.stores.prepare(*initiator.gate)) return true;
  warn_of_missing_rseq(initiator);
  return false;
}

DirectOutcome put_directly(RmaInitiator& initiator, const KeyFields& key, std::uint64_t offset,
                           Pieces data, const KeyFields* signal_key, std::uint64_t signal_offset,
                           const Atomic& signal) {
  const KeyFields& other_key = signal_key == nullptr ? key : *signal_key;
  const bool has_two_keys = &other_key != &key;
  if (!has_window(initiator, key) || (has_two_keys && !has_window(initiator, other_key)) ||
      !initiator.endpoint.lane->was_peer_there()) {
    return std::nullopt;
  }
  const LiveWord data_word = initiator.window.live_word(key);
  const LiveWord signal_word = initiator.window.live_word(other_key);
  if (!data_word.is_live() || !signal_word.is_live()) return refuse_key(initiator);
  if (key.arena.inode == 0 || !can_store_directly(initiator)) return std::nullopt;
  std::byte* region = locate(initiator, key);
  std::byte* signal_region = region;
  if (has_two_keys && region != nullptr) {
    signal_region = locate(initiator, other_key);
    region = locate(initiator, key);  // mapping the signal's region may have moved it
  }
  if (region == nullptr || signal_region == nullptr) return std::nullopt;

  const StoreGuard guard(initiator.stores, data_word, signal_word);
  for (const ConstBytes& piece : data) {
    if (!guard.copy(region + offset, piece)) return end_revoked_put(initiator, key, other_key);
    offset += piece.size();
  }
  if (signal_key != nullptr && !guard.signal(signal_region + signal_offset, signal)) {
    return end_revoked_put(initiator, key, other_key);
  }
  // A put promises nothing of its target, so this can wait until the stores are on their way. It
  // is what ends a loop of puts to a peer that has died.
  (void)initiator.endpoint.lane->is_peer_there();
  return Status::ok;
}

[[gnu::noinline]] Status end_revoked_put(RmaInitiator& initiator, const KeyFields& key,
                                         const KeyFields& signal_key) noexcept {
  initiator.window.clean_up_after(key);
  if (&signal_key != &key) initiator.window.clean_up_after(signal_key);
  return refuse_key(initiator).value_or(Status::outcome_unknown);
}

DirectOutcome get_directly(RmaInitiator& initiator, const KeyFields& key, std::uint64_t offset,
                           std::span<const MutableBytes> buffer) {
  if (!sees_directly(initiator, key)) return std::nullopt;
  if (!initiator.window.is_live(key)) return refuse_key(initiator);
  const std::byte* region = locate(initiator, key);
  return region != nullptr ? get_mapped(initiator, key, region + offset, buffer)
                           : get_across_processes(initiator, key, offset, buffer);
}

DirectOutcome atomic_directly(RmaInitiator& initiator, const KeyFields& key, std::uint64_t offset,
                              const Atomic& atomic, void* fetched) {
  if (!sees_directly(initiator, key)) return std::nullopt;
  const LiveWord live = initiator.window.live_word(key);
  if (!live.is_live()) return refuse_key(initiator);
  if (key.arena.inode == 0 || !can_store_directly(initiator)) return std::nullopt;
  std::byte* region = locate(initiator, key);
  if (region == nullptr) return std::nullopt;
  const auto before = StoreGuard(initiator.stores, live, live).apply(region + offset, atomic);
  if (!before) {
    initiator.window.clean_up_after(key);
    return refuse_key(initiator);
  }
  if (fetched != nullptr) store_fetched(fetched, atomic.type, *before);
  return Status::ok;
}

}  // namespace keel::detail
