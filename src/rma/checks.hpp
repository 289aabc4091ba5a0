// What the initiator can tell of an access from its keys, without asking the target.
#pragma once

#include <cstring>

#include "proto/link/link.hpp"
#include "rma/work_request.hpp"

namespace keel::detail {

/// The target would refuse another worker's key, but a mapping reaches any worker of its process.
[[nodiscard]] bool is_foreign(const auto& sink, const KeyFields& key) noexcept {
  return std::memcmp(&key.incarnation, &sink.owner_of(key.nonce), sizeof(Token)) != 0;
}

/// While the endpoint connects its peer is unknown, so the keys are checked again when they are
/// used.
[[nodiscard]] Status check_owner(const auto& sink, const KeyFields& key) noexcept {
  return sink.link_state() == Link::State::open && is_foreign(sink, key) ? Status::invalid_key
                                                                         : Status::ok;
}

[[nodiscard]] Status check_access(const auto& sink, const WorkRequest& work,
                                  std::size_t size_bytes) noexcept {
  const auto with_owner = [&sink](const KeyFields& key, RmaStatus status) {
    return status != RmaStatus::done ? status_of(status) : check_owner(sink, key);
  };
  const KeyFields& key = *work.key;
  if (work.type == PacketType::atomic)
    return with_owner(key, key.check(work.offset, *work.atomic, Rights::atomic));
  const Rights right = work.type == PacketType::put ? Rights::write : Rights::read;
  const Status status = with_owner(key, key.check(work.offset, size_bytes, right));
  if (status != Status::ok || work.signal_key == nullptr) return status;
  return with_owner(*work.signal_key,
                    work.signal_key->check(work.signal_offset, *work.atomic, Rights::write));
}

}  // namespace keel::detail
