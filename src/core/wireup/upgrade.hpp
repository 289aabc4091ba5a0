// The step of the handshake in which two workers that have met on a port move to their RDMA
// devices.
#pragma once

#include <memory>
#include <optional>

#include "core/wireup/handshake.hpp"

namespace keel::detail {

class WorkerImpl;

/// The client sends its card, or learns why it cannot.
[[nodiscard]] std::optional<Error> offer_upgrade(WorkerImpl& worker, HandshakeLane& lane,
                                                 const Token& secret);
/// The server sends its own card for a proven offer, or why it has none, which it also returns.
[[nodiscard]] std::optional<Error> answer_upgrade(WorkerImpl& worker, HandshakeLane& lane,
                                                  const Token& secret, ConstBytes card);
/// The client takes a proven answer. Unless that fails, `on_upgrade_tried` follows.
[[nodiscard]] std::optional<Error> join_upgrade(HandshakeLane& lane, const Upgrade& answer,
                                                ConstBytes body);

}  // namespace keel::detail
