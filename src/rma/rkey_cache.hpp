// The rkeys of a peer's context regions. Each worker of that context has its own, so the key has
// none, and the initiator asks the target. Until the reply has come, its accesses go by packets.
#pragma once

#include <unordered_map>

#include "proto/wire/rma_packets.hpp"

namespace keel::detail {

class RkeyCache {
 public:
  /// `key` with its rkey, or with none if that is not known yet. The first call for a key asks.
  template <class Channel>
  [[nodiscard]] KeyFields complete(KeyFields key, Channel& channel) {
    if (rkeys_.size() == most_rkeys && !rkeys_.contains(key.nonce)) rkeys_.clear();
    const auto [entry, is_new] = rkeys_.try_emplace(key.nonce);
    if (is_new) channel.send_control(rkey_request(key));
    key.rkey = entry->second;
    return key;
  }
  void on_reply(const Control& reply) noexcept {
    const auto entry = rkeys_.find(reply.send_id);
    if (entry != rkeys_.end()) entry->second = rkey_in(reply);
  }

 private:
  // Nothing says that a region has gone, so the cache starts anew when it is full.
  static constexpr std::size_t most_rkeys = 4096;

  std::unordered_map<std::uint64_t, Rkey> rkeys_;  // by nonce
};

}  // namespace keel::detail
