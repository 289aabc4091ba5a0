// The other workers that this one knows by address: their table entries and their endpoints.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <queue>
#include <vector>

#include "base/crypto.hpp"
#include "keel/worker.hpp"

namespace keel::detail {

struct Connection;

/// One incarnation of another worker. It lasts while an entry or an endpoint refers to it.
struct Remote {
  Token incarnation{};
  /// The newest endpoint; older ones may still be closing.
  Connection* current = nullptr;
  /// The endpoints that are still connecting, the oldest first. Only that one dials, and only it
  /// can take the other worker's request, so that both sides pair their endpoints alike.
  std::vector<Connection*> dialing{};
  std::uint64_t last_peer_epoch = 0;  // the highest on any endpoint that has opened
  Peer peer = Peer::none;             // one of its entries
  std::uint32_t entry_count = 0;
  std::uint32_t connection_count = 0;
};

class Directory {
 public:
  struct Entry {
    Remote* remote = nullptr;  // null if the number is free
    Address address;
  };

  Result<Peer> insert(ConstBytes address);
  /// `peer` must be in use.
  void remove(Peer peer);
  /// Null if `peer` is not in use.
  [[nodiscard]] const Entry* find(Peer peer) const noexcept {
    const auto index = static_cast<std::size_t>(peer);
    return index < entries_.size() && entries_[index].remote != nullptr ? &entries_[index]
                                                                        : nullptr;
  }

  /// Null if there is none.
  [[nodiscard]] Connection* current(const Token& incarnation) const;
  [[nodiscard]] Connection* oldest_dialing(const Token& incarnation) const;
  void attach(Connection& connection, const Token& incarnation, bool is_current);
  void detach(Connection& connection);

 private:
  Remote& remote_of(const Token& incarnation);
  void forget_if_unused(Remote& remote);

  std::vector<Entry> entries_;
  std::priority_queue<Peer, std::vector<Peer>, std::greater<>> free_;
  std::map<Token, Remote> remotes_;
};

}  // namespace keel::detail
