// Access to a peer on the same host that needs nothing of that peer: loads and stores where its
// region is mapped, and cross-memory reads where it is not.
//
// Nothing writes across processes. Such a write cannot be revoked, so a stopped initiator could
// make it after the target had taken its memory back.
#pragma once

#include <atomic>
#include <optional>

#include "base/fence.hpp"
#include "core/engine.hpp"
#include "core/rma_link.hpp"

namespace keel::detail {

/// Each function gives the outcome, or nothing if the operation must go by packets.
using DirectOutcome = std::optional<Status>;

/// Whether the peer's live table tells about this key.
[[nodiscard]] inline bool has_window(RmaInitiator& initiator, const KeyFields& key) {
  return initiator.peer_process != 0 && initiator.window.open(initiator.peer_process, key);
}

/// The same, and the peer is there.
[[nodiscard]] inline bool sees_directly(RmaInitiator& initiator, const KeyFields& key) {
  return has_window(initiator, key) && initiator.connection.lane->is_peer_there();
}

/// A worker that ends closes its lanes and then drops its regions. That is no fault of the key's,
/// so the operation goes by packets, and fails with its endpoint.
[[nodiscard]] inline DirectOutcome refuse_key(const RmaInitiator& initiator) {
  if (!initiator.connection.lane->was_peer_there()) return std::nullopt;
  return Status::invalid_key;
}

/// `signal_key` is null if there is no signal.
[[nodiscard]] inline DirectOutcome put_directly(RmaInitiator& initiator, const KeyFields& key,
                                                std::uint64_t offset, Pieces data,
                                                const KeyFields* signal_key,
                                                std::uint64_t signal_offset, const Atomic& signal) {
  if (!has_window(initiator, key) || !initiator.connection.lane->was_peer_there())
    return std::nullopt;
  Window& window = initiator.window;
  if (!window.is_live(key)) return refuse_key(initiator);
  std::byte* region = window.locate(key);
  std::byte* signal_region = region;
  if (signal_key != nullptr && signal_key != &key) {
    if (!window.open(initiator.peer_process, *signal_key)) return std::nullopt;
    if (!window.is_live(*signal_key)) return refuse_key(initiator);
    // Looking one arena up may unmap another that has just been given up.
    const std::uint64_t unmappings = window.unmappings();
    signal_region = window.locate(*signal_key);
    if (window.unmappings() != unmappings) region = nullptr;
  }
  if (region == nullptr || signal_region == nullptr) return std::nullopt;
  for (const ConstBytes& piece : data) {
    copy_to_region(region + offset, piece);
    offset += piece.size();
  }
  if (signal_key != nullptr) apply_signal(signal_region + signal_offset, signal);
  // A put promises nothing of its target, so this can wait until the stores are on their way. It
  // is what ends a loop of puts to a peer that has died.
  (void)initiator.connection.lane->is_peer_there();
  return Status::ok;
}

/// After a read: whether what was read was still the region's.
[[nodiscard]] inline DirectOutcome confirm_read(const RmaInitiator& initiator,
                                                const KeyFields& key) {
  order_earlier_loads();
  return initiator.window.is_live(key) ? Status::ok : refuse_key(initiator);
}

[[nodiscard]] inline DirectOutcome get_directly(RmaInitiator& initiator, const KeyFields& key,
                                                std::uint64_t offset,
                                                std::span<const MutableBytes> buffer) {
  if (!sees_directly(initiator, key)) return std::nullopt;
  if (!initiator.window.is_live(key)) return refuse_key(initiator);
  if (const std::byte* region = initiator.window.locate(key)) {
    for (const MutableBytes& piece : buffer) {
      copy_bytes(piece.data(), region + offset, piece.size());
      offset += piece.size();
    }
    return confirm_read(initiator, key);
  }
  Lane& lane = *initiator.connection.lane;
  constexpr std::size_t most_pieces = std::tuple_size_v<Segments::Batch<std::byte>>;
  while (!buffer.empty()) {
    const auto batch = buffer.first(std::min(buffer.size(), most_pieces));
    if (!lane.can_read() || lane.read(key.address + offset, batch) != ReadResult::done) {
      return std::nullopt;
    }
    for (const MutableBytes& piece : batch) {
      offset += piece.size();
      initiator.connection.engine.counters.bytes_read_directly += piece.size();
    }
    buffer = buffer.subspan(batch.size());
  }
  return confirm_read(initiator, key);
}

[[nodiscard]] inline DirectOutcome atomic_directly(RmaInitiator& initiator, const KeyFields& key,
                                                   std::uint64_t offset, const Atomic& atomic,
                                                   void* fetched) {
  if (!sees_directly(initiator, key)) return std::nullopt;
  if (!initiator.window.is_live(key)) return refuse_key(initiator);
  std::byte* region = initiator.window.locate(key);
  if (region == nullptr) return std::nullopt;
  const std::uint64_t before = apply_atomic(region + offset, atomic);
  if (fetched == nullptr) return Status::ok;
  // If the region has gone meanwhile, its owner may or may not have seen the change.
  if (confirm_read(initiator, key) != Status::ok) return Status::outcome_unknown;
  store_fetched(fetched, atomic.type, before);
  return Status::ok;
}

}  // namespace keel::detail
