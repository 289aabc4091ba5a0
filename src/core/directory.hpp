// The other workers that this one knows by address: their table entries and their endpoints.
#pragma once

#include <boost/intrusive/set.hpp>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <queue>
#include <set>
#include <utility>
#include <vector>

#include "base/crypto.hpp"
#include "base/list.hpp"
#include "base/pinned.hpp"
#include "keel/worker.hpp"

namespace keel::detail {

class Dialer;
struct Connection;

/// An abridged address, behind its size.
using StoredAddress = std::unique_ptr<std::byte[]>;

/// One incarnation of another worker. It lasts while an entry or an endpoint refers to it.
struct Remote : boost::intrusive::set_base_hook<boost::intrusive::optimize_size<true>> {
  Token incarnation{};
  /// The newest endpoint; older ones may still be closing.
  Connection* current = nullptr;
  /// The endpoints that are still connecting, the oldest first. Only that one dials, and only it
  /// can take the other worker's request, so that both sides pair their endpoints alike.
  List<Dialer> dialing;
  /// The endpoints that have opened and not ended, the oldest first.
  List<Connection, Remote> opened;
  /// The address that the caller has given last; null while that is the one in its entries.
  StoredAddress latest_address;
  std::uint64_t last_peer_epoch = 0;  // the highest on any endpoint that has opened
  Peer peer = Peer::none;             // one of its entries
  std::uint32_t entry_count = 0;
  std::uint32_t connection_count = 0;
};

/// A large job has an entry for every worker and uses few, so each byte of one counts.
class Directory : Pinned {
 public:
  struct Entry {
    Remote* remote = nullptr;  // null if the number is free
    StoredAddress stored;

    [[nodiscard]] Address address() const;
    /// The address of that worker which the caller has given last; empty if it is this one.
    [[nodiscard]] Address latest_address() const;
  };

  Directory() = default;
  ~Directory();

  // Each call that runs out of memory has had no effect.

  /// `address` is a valid one of the worker `incarnation`.
  Result<Peer> insert(const Token& incarnation, ConstBytes address);
  /// The caller has given such an address, which that worker's entries are to try first.
  void note_address(const Token& incarnation, ConstBytes address);
  /// `peer` must be in use.
  void remove(Peer peer);
  /// Null if `peer` is not in use.
  [[nodiscard]] const Entry* find(Peer peer) const noexcept {
    const auto index = static_cast<std::size_t>(peer);
    return index < entries_.size() && entries_[index].remote != nullptr ? &entries_[index]
                                                                        : nullptr;
  }

  /// Null if there is none.
  [[nodiscard]] Remote* find(const Token& incarnation) noexcept;
  [[nodiscard]] Connection* current(const Token& incarnation) const;
  /// Makes `connection` that worker's current endpoint.
  void attach(Connection& connection, const Token& incarnation);
  void detach(Connection& connection);

 private:
  struct IncarnationOf {
    using type = Token;  // NOLINT(readability-identifier-naming): Boost's name
    const Token& operator()(const Remote& remote) const noexcept { return remote.incarnation; }
  };

  Remote& remote_of(const Token& incarnation);
  void forget_if_unused(Remote& remote);
  [[nodiscard]] StoredAddress store_if_new(const Remote& remote, ConstBytes address) const;

  std::vector<Entry> entries_;
  std::priority_queue<Peer, std::vector<Peer>, std::greater<>> free_;
  std::set<std::pair<const Remote*, Peer>> duplicates_;  // each entry but its `Remote::peer`
  boost::intrusive::set<Remote, boost::intrusive::key_of_value<IncarnationOf>> remotes_;  // owned
};

}  // namespace keel::detail
