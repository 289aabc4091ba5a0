// Adds and removes the table's entries, and tracks each remote worker's endpoints.
#include "core/wireup/address_table.hpp"

#include <algorithm>
#include <cstring>

#include "core/wireup/address.hpp"
#include "core/wireup/connector.hpp"
#include "core/wireup/worker_endpoint.hpp"

namespace keel::detail {
namespace {

using StoredSize = std::uint32_t;  // as wide as the size in a packed address

StoredAddress store_address(ConstBytes whole) {
  const Bytes address = abridge_address(whole);
  const auto size_bytes = static_cast<StoredSize>(address.size());
  auto stored = std::make_unique<std::byte[]>(sizeof size_bytes + size_bytes);
  std::memcpy(stored.get(), &size_bytes, sizeof size_bytes);
  std::memcpy(stored.get() + sizeof size_bytes, address.data(), size_bytes);
  return stored;
}

ConstBytes abridged_of(const StoredAddress& stored) {
  StoredSize size_bytes = 0;
  std::memcpy(&size_bytes, stored.get(), sizeof size_bytes);
  return {stored.get() + sizeof size_bytes, size_bytes};
}

}  // namespace

Address AddressTable::Entry::address() const {
  return restore_address(remote->incarnation, abridged_of(stored));
}

Address AddressTable::Entry::latest_address() const {
  const StoredAddress& latest = remote->latest_address;
  return latest ? restore_address(remote->incarnation, abridged_of(latest)) : Address();
}

AddressTable::~AddressTable() { remotes_.clear_and_dispose(std::default_delete<RemoteWorker>()); }

Result<Peer> AddressTable::insert(const Token& incarnation, ConstBytes address) {
  if (free_.empty() && entries_.size() == static_cast<std::size_t>(Peer::none)) {
    return Error{Status::limit_reached, "the address table is full"};
  }
  const Peer peer = free_.empty() ? static_cast<Peer>(entries_.size()) : free_.top();
  if (free_.empty() && entries_.size() == entries_.capacity()) {
    entries_.reserve(std::max<std::size_t>(2 * entries_.size(), 1));
  }
  StoredAddress stored = store_address(address);
  RemoteWorker& remote = remote_of(incarnation);
  if (remote.entry_count == 0) {
    remote.peer = peer;
  } else {
    StoredAddress latest = store_if_new(remote, address);
    duplicates_.emplace(&remote, peer);
    remote.latest_address = std::move(latest);
  }
  ++remote.entry_count;
  if (free_.empty()) {
    entries_.emplace_back();
  } else {
    free_.pop();
  }
  entries_[static_cast<std::size_t>(peer)] = {&remote, std::move(stored)};
  return peer;
}

// Null if every entry of `remote` has this address.
StoredAddress AddressTable::store_if_new(const RemoteWorker& remote, ConstBytes address) const {
  StoredAddress stored = store_address(address);
  const bool is_known =
      !remote.latest_address &&
      std::ranges::equal(abridged_of(stored), abridged_of(find(remote.peer)->stored));
  return is_known ? nullptr : std::move(stored);
}

void AddressTable::note_address(const Token& incarnation, ConstBytes address) {
  RemoteWorker* remote = find(incarnation);
  if (remote == nullptr || remote->entry_count == 0) return;
  remote->latest_address = store_if_new(*remote, address);
}

void AddressTable::remove(Peer peer) {
  free_.push(peer);
  RemoteWorker& remote = *std::exchange(entries_[static_cast<std::size_t>(peer)], {}).remote;
  if (--remote.entry_count == 0) {
    remote.peer = Peer::none;
    remote.latest_address.reset();
    return forget_if_unused(remote);
  }
  if (remote.peer != peer) {
    duplicates_.erase({&remote, peer});
    return;
  }
  const auto lowest = duplicates_.lower_bound({&remote, Peer{0}});
  remote.peer = lowest->second;
  duplicates_.erase(lowest);
}

RemoteWorker* AddressTable::find(const Token& incarnation) noexcept {
  const auto found = remotes_.find(incarnation);
  return found == remotes_.end() ? nullptr : &*found;
}

RemoteWorker& AddressTable::attach(const Token& incarnation) {
  RemoteWorker& remote = remote_of(incarnation);
  ++remote.endpoint_count;
  return remote;
}

void AddressTable::detach(RemoteWorker& remote, const WorkerEndpoint& endpoint) {
  if (remote.current == &endpoint) remote.current = nullptr;
  --remote.endpoint_count;
  forget_if_unused(remote);
}

RemoteWorker& AddressTable::remote_of(const Token& incarnation) {
  if (const auto found = remotes_.find(incarnation); found != remotes_.end()) return *found;
  auto remote = std::make_unique<RemoteWorker>();
  remote->incarnation = incarnation;
  return *remotes_.insert(*remote.release()).first;
}

void AddressTable::forget_if_unused(RemoteWorker& remote) {
  if (remote.entry_count == 0 && remote.endpoint_count == 0) {
    remotes_.erase_and_dispose(remotes_.iterator_to(remote), std::default_delete<RemoteWorker>());
  }
}

}  // namespace keel::detail
