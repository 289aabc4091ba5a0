// Keeps the address table and the endpoints in step.
#include "core/directory.hpp"

#include <algorithm>
#include <cstring>

#include "core/address.hpp"
#include "core/connection.hpp"
#include "core/dialer.hpp"

namespace keel::detail {
namespace {

using StoredSize = std::uint32_t;  // as wide as the size in a packed address

std::unique_ptr<std::byte[]> store_address(ConstBytes whole) {
  const Bytes address = abridge_address(whole);
  const auto size_bytes = static_cast<StoredSize>(address.size());
  auto stored = std::make_unique<std::byte[]>(sizeof size_bytes + size_bytes);
  std::memcpy(stored.get(), &size_bytes, sizeof size_bytes);
  std::memcpy(stored.get() + sizeof size_bytes, address.data(), size_bytes);
  return stored;
}

}  // namespace

Address Directory::Entry::address() const {
  StoredSize size_bytes = 0;
  std::memcpy(&size_bytes, stored.get(), sizeof size_bytes);
  return restore_address(remote->incarnation, {stored.get() + sizeof size_bytes, size_bytes});
}

Directory::~Directory() { remotes_.clear_and_dispose(std::default_delete<Remote>()); }

Result<Peer> Directory::insert(ConstBytes address) {
  const Result<UnpackedAddress> unpacked = unpack_address(address);
  if (!unpacked) return unpacked.error();
  if (free_.empty()) {
    if (entries_.size() == static_cast<std::size_t>(Peer::none)) {
      return Error{Status::limit_reached, "the address table is full"};
    }
    entries_.emplace_back();
    free_.push(static_cast<Peer>(entries_.size() - 1));
  }
  const Peer peer = free_.top();
  free_.pop();
  Remote& remote = remote_of(unpacked->identity.incarnation);
  if (remote.entry_count++ == 0) remote.peer = peer;
  entries_[static_cast<std::size_t>(peer)] = {&remote, store_address(address)};
  return peer;
}

void Directory::remove(Peer peer) {
  Remote& remote = *std::exchange(entries_[static_cast<std::size_t>(peer)], {}).remote;
  free_.push(peer);
  if (--remote.entry_count == 0) {
    remote.peer = Peer::none;
    forget_if_unused(remote);
  } else if (remote.peer == peer) {
    const auto other = std::find_if(entries_.begin(), entries_.end(),
                                    [&](const Entry& entry) { return entry.remote == &remote; });
    remote.peer = static_cast<Peer>(other - entries_.begin());
  }
}

Connection* Directory::current(const Token& incarnation) const {
  const auto found = remotes_.find(incarnation);
  return found == remotes_.end() ? nullptr : found->current;
}

Connection* Directory::oldest_dialing(const Token& incarnation) const {
  const auto found = remotes_.find(incarnation);
  if (found == remotes_.end() || found->dialing.empty()) return nullptr;
  return &found->dialing.front().connection();
}

void Directory::attach(Connection& connection, const Token& incarnation, bool is_current) {
  Remote& remote = remote_of(incarnation);
  ++remote.connection_count;
  if (is_current) remote.current = &connection;
  connection.remote = &remote;
}

void Directory::detach(Connection& connection) {
  Remote* remote = std::exchange(connection.remote, nullptr);
  if (remote == nullptr) return;
  if (remote->current == &connection) remote->current = nullptr;
  --remote->connection_count;
  forget_if_unused(*remote);
}

Remote& Directory::remote_of(const Token& incarnation) {
  if (const auto found = remotes_.find(incarnation); found != remotes_.end()) return *found;
  auto remote = std::make_unique<Remote>();
  remote->incarnation = incarnation;
  return *remotes_.insert(*remote.release()).first;
}

void Directory::forget_if_unused(Remote& remote) {
  if (remote.entry_count == 0 && remote.connection_count == 0) {
    remotes_.erase_and_dispose(remotes_.iterator_to(remote), std::default_delete<Remote>());
  }
}

}  // namespace keel::detail
