// Packs and parses QP addresses, and chooses the path to a peer.
#pragma once

#include <string>
#include <vector>

#include "base/bytes.hpp"
#include "transports/ib/nic.hpp"
#include "transports/ib/wire.hpp"

namespace keel::detail::ib {

struct PeerAddress {
  QpAddress head;
  std::vector<Gid> gids;
};

/// The attributes that take a lane's QPs to the RTR state.
struct Path {
  ibv_ah_attr address{};
  ibv_mtu mtu{};
  std::uint8_t peer_rd_atomic = 0;
  Gid own_gid;
  Gid peer_gid;
  Pkey pkey{};  // of this side
};

[[nodiscard]] Bytes pack_qp_address(const QpAddress& head, std::span<const Gid> gids);
Result<PeerAddress> parse_qp_address(ConstBytes bytes);

/// Pairs one of `here`'s GIDs with the peer's most similar one, and picks the P_Key and the MTU.
Result<Path> choose_path(const Config& config, std::uint8_t port, const PortState& here,
                         const PeerAddress& peer);

/// Names the peer's port, as in "LID 7" or "RoCE v2 10.0.0.7".
[[nodiscard]] std::string to_string(const Path& path);

}  // namespace keel::detail::ib
