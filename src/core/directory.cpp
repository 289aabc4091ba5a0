// Keeps the address table and the endpoints in step.
#include "core/directory.hpp"

#include <algorithm>

#include "core/address.hpp"
#include "core/connection.hpp"

namespace keel::detail {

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
  entries_[static_cast<std::size_t>(peer)] = {&remote, Address(address.begin(), address.end())};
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
  return found == remotes_.end() ? nullptr : found->second.current;
}

Connection* Directory::oldest_dialing(const Token& incarnation) const {
  const auto found = remotes_.find(incarnation);
  if (found == remotes_.end() || found->second.dialing.empty()) return nullptr;
  return found->second.dialing.front();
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
  return remotes_.try_emplace(incarnation, Remote{.incarnation = incarnation}).first->second;
}

void Directory::forget_if_unused(Remote& remote) {
  if (remote.entry_count == 0 && remote.connection_count == 0) {
    remotes_.erase(remotes_.find(remote.incarnation));
  }
}

}  // namespace keel::detail
