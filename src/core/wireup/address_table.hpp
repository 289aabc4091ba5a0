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
#include "keel/worker.hpp"
#include "util/non_movable.hpp"

namespace keel::detail {

class Connector;
class WorkerEndpoint;

/// A 32-bit size, followed by the result of `abridge_address`.
using StoredAddress = std::unique_ptr<std::byte[]>;

/// Another worker, from one start to its end (an incarnation). It lasts while an entry or an
/// endpoint refers to it.
struct RemoteWorker : boost::intrusive::set_base_hook<boost::intrusive::optimize_size<true>> {
  Token incarnation{};
  /// The newest endpoint; older ones may still be closing.
  WorkerEndpoint* current = nullptr;
  /// The endpoints that are still connecting, the oldest first. Only that one dials, and only it
  /// can take the other worker's request, so that both sides pair the same endpoints.
  List<Connector> connecting;
  /// The endpoints that have opened and not ended, the oldest first.
  List<WorkerEndpoint, RemoteWorker> opened;
  /// The address that the caller has given last; null while that is the one in its entries.
  StoredAddress latest_address;
  std::uint64_t last_peer_epoch = 0;  // the highest on any endpoint that has opened
  Peer peer = Peer::none;             // one of its entries
  std::uint32_t entry_count = 0;
  std::uint32_t endpoint_count = 0;
};

/// A large job has an entry for every worker and connects to few, so an entry must be small.
class AddressTable : NonMovable {
 public:
  struct Entry {
    RemoteWorker* remote = nullptr;  // null if the number is free
    StoredAddress stored;

    [[nodiscard]] Address address() const;
    /// The address of that worker which the caller has given last; empty if it is this one.
    [[nodiscard]] Address latest_address() const;
  };

  AddressTable() = default;
  ~AddressTable();

  // Each call that runs out of memory has had no effect.

  /// `address` is a valid one of the worker `incarnation`.
  Result<Peer> insert(const Token& incarnation, ConstBytes address);
  /// Records a newer address of that worker, which its entries then try first.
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
  [[nodiscard]] RemoteWorker* find(const Token& incarnation) noexcept;
  /// Counts a new endpoint to that worker, until `detach`.
  RemoteWorker& attach(const Token& incarnation);
  void detach(RemoteWorker& remote, const WorkerEndpoint& endpoint);

 private:
  struct IncarnationOf {
    using type = Token;  // NOLINT(readability-identifier-naming): Boost's name
    const Token& operator()(const RemoteWorker& remote) const noexcept {
      return remote.incarnation;
    }
  };

  RemoteWorker& remote_of(const Token& incarnation);
  void forget_if_unused(RemoteWorker& remote);
  [[nodiscard]] StoredAddress store_if_new(const RemoteWorker& remote, ConstBytes address) const;

  std::vector<Entry> entries_;
  std::priority_queue<Peer, std::vector<Peer>, std::greater<>> free_;
  std::set<std::pair<const RemoteWorker*, Peer>>
      duplicates_;  // each entry but its `RemoteWorker::peer`
  boost::intrusive::set<RemoteWorker, boost::intrusive::key_of_value<IncarnationOf>>
      remotes_;  // owned
};

}  // namespace keel::detail
