// Decides whether the packets of one queue pair reach another, and whether its answers come back.
#include <cstring>

#include "verbs_model/model.hpp"

namespace verbs_model {
namespace {

bool is_ipv4(const Gid& gid) {
  return std::memcmp(gid.bytes.data(), ipv4_gid(0).bytes.data(), 12) == 0;
}

// Null unless the port can carry the queue pair's packets.
const Port* working_port(const QueuePair& pair) {
  const ibv_qp_attr& own = pair.attributes;
  Adapter& adapter = adapter_of(pair.context);
  if (adapter.dead || (own.qp_state != IBV_QPS_RTR && own.qp_state != IBV_QPS_RTS)) return nullptr;
  const Port* port = port_of(adapter, own.port_num);
  if (port->state != IBV_PORT_ACTIVE || own.path_mtu > port->active_mtu) return nullptr;
  if (own.ah_attr.is_global == 0) return port;
  const std::size_t index = own.ah_attr.grh.sgid_index;
  return index < port->gids.size() && port->gids[index] == pair.source_gid ? port : nullptr;
}

bool addresses(const QueuePair& from, const QueuePair& to, const Port& to_port) {
  const ibv_ah_attr& route = from.attributes.ah_attr;
  if (from.attributes.dest_qp_num != to.qp_num) return false;
  if (to_port.link_layer != IBV_LINK_LAYER_ETHERNET &&
      (route.dlid == 0 || route.dlid != to_port.lid)) {
    return false;
  }
  if (route.is_global == 0) return true;
  const Gid& source = from.source_gid;
  const Gid& target = to.source_gid;
  // An IP packet that may make no hop is dropped.
  if (source.type == IBV_GID_TYPE_ROCE_V2 && route.grh.hop_limit == 0) return false;
  return to.attributes.ah_attr.is_global != 0 && source.type == target.type &&
         is_ipv4(source) == is_ipv4(target) &&
         std::memcmp(route.grh.dgid.raw, target.bytes.data(), target.bytes.size()) == 0;
}

// The top bit marks a full member, and two limited members cannot talk.
bool share_partition(std::uint16_t one, std::uint16_t other) {
  return (one & 0x7fff) != 0 && (one & 0x7fff) == (other & 0x7fff) && ((one | other) & 0x8000) != 0;
}

}  // namespace

QueuePair* responder_of(const QueuePair& pair) {
  const auto found = model().queue_pairs.find(pair.attributes.dest_qp_num);
  if (found == model().queue_pairs.end()) return nullptr;
  QueuePair& peer = *found->second;
  const Port* near = working_port(pair);
  const Port* far = working_port(peer);
  const bool joined =
      near != nullptr && far != nullptr && near->network == far->network &&
      near->link_layer == far->link_layer && addresses(pair, peer, *far) &&
      addresses(peer, pair, *near) &&
      share_partition(pkey_of(*near, pair.attributes), pkey_of(*far, peer.attributes));
  const bool agreed = pair.attributes.path_mtu == peer.attributes.path_mtu &&
                      pair.attributes.sq_psn == peer.attributes.rq_psn;
  return joined && agreed ? &peer : nullptr;
}

}  // namespace verbs_model
