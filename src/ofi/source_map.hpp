// Which AV entry each peer of the worker's address table stands for.
#pragma once

#include <rdma/fabric.h>

#include <vector>

#include "keel/worker.hpp"
#include "ofi/wire.hpp"

namespace keel::ofi {

class SourceMap {
 public:
  explicit SourceMap(Worker& worker) : worker_(worker) {}

  /// Puts `worker_address` into the worker's table, for the AV entry `address`.
  Result<Peer> insert(fi_addr_t address, ConstBytes worker_address) {
    // The worker gives the lowest free ID, so one more is all that can be needed.
    if (sources_.size() == sources_.capacity()) sources_.reserve(2 * sources_.size() + 1);
    Result<Peer> peer = worker_.insert(worker_address);
    if (!peer) return peer;
    if (index_of(*peer) == sources_.size()) sources_.emplace_back();
    sources_[index_of(*peer)].address = address;
    return peer;
  }

  void remove(Peer peer) {
    sources_[index_of(peer)] = {.was_reused = true};
    worker_.remove(peer);
  }

  [[nodiscard]] fi_addr_t address_of(Peer peer) const noexcept {
    return index_of(peer) < sources_.size() ? sources_[index_of(peer)].address : FI_ADDR_NOTAVAIL;
  }

  /// The entry that the message's sender has now.
  [[nodiscard]] fi_addr_t source_of(const Envelope& message) {
    if (index_of(message.peer) >= sources_.size()) return FI_ADDR_NOTAVAIL;
    const Source& source = sources_[index_of(message.peer)];
    if (source.was_reused && source.verified != message.source) [[unlikely]]
      return look_up(message.source);
    return source.address;
  }

 private:
  struct Source {
    fi_addr_t address = FI_ADDR_NOTAVAIL;
    /// This peer ID has been freed, so a message that has it may be from its previous owner.
    bool was_reused = false;
    Connection verified = Connection::none;  // to the present owner
  };

  static std::size_t index_of(Peer peer) noexcept { return static_cast<std::size_t>(peer); }

  [[gnu::noinline]] fi_addr_t look_up(Connection connection) {
    const Result<EndpointInfo> info = worker_.info(connection);
    if (!info || info->peer == Peer::none) return FI_ADDR_NOTAVAIL;
    Source& source = sources_[index_of(info->peer)];
    source.verified = connection;
    return source.address;
  }

  Worker& worker_;
  std::vector<Source> sources_;  // by peer
};

}  // namespace keel::ofi
