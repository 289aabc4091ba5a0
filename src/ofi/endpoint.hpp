// The endpoint: one worker, and the queues and counters to which it reports.
#pragma once

#include <rdma/fi_endpoint.h>

#include <unordered_map>

#include "ofi/address_vector.hpp"
#include "ofi/initiator.hpp"
#include "ofi/links.hpp"
#include "ofi/multi_receive.hpp"
#include "ofi/operation.hpp"
#include "ofi/target.hpp"

namespace keel::ofi {

class Endpoint : public Object<fid_ep> {
 public:
  static int open(Domain& parent, fi_info* info, fid_ep** result, void* context);
  Endpoint(Domain& parent, const fi_info& info, Worker own_worker, void* context);
  void shut_down();

  int bind(struct fid* other, std::uint64_t flags);
  int control(int command, void* argument);
  int get_name(void* bytes, std::size_t* size_bytes) const;
  ssize_t cancel(void* context);

  std::size_t progress() {
    std::size_t events = worker.progress();
    events += receiver.check();
    if (events > 0 && !multi_receives.empty()) multi_receives.match();
    return events;
  }

  [[nodiscard]] bool arm() {
    receiver.hand_over();
    return worker.arm();
  }

  /// Zero and the peer at `address`, or else the error to return.
  [[nodiscard]] int resolve(fi_addr_t address, Peer& peer) {
    peer = links.peer_of(address);
    return peer != Peer::none ? 0 : explain_unresolved(address);
  }
  /// The same for a transmission, which also needs room.
  [[nodiscard]] int admit(fi_addr_t address, Peer& peer) {
    if (transmissions.in_use() < queue_size) return resolve(address, peer);
    progress();
    return -FI_EAGAIN;
  }
  [[nodiscard]] bool is_enabled() const noexcept { return is_enabled_; }

  /// Gives `transmission` a hold that lasts until `request` has completed.
  void hold_until(Operation& transmission, Request request);
  /// Ends one hold, and with the last the transmission. Its first failure is its outcome.
  void release(Operation& transmission, Status status);
  /// Ends `connection` and all that is pending on it, with no help from its peer.
  void give_up(Connection connection);
  /// Forgets the entry at `address`. What is pending on its peer goes on.
  void remove(fi_addr_t address);
  /// Whether a message from `source` has arrived only after the client began to close this
  /// endpoint.
  [[nodiscard]] bool has_missed_message(Connection source);
  /// With Keel's sentence on what became of `target`, if it has one.
  [[nodiscard]] Failure describe(Status status, Target target);

  const Use<Domain> domain;
  Worker worker;
  Links links{worker};
  Outlet sends, receives, reads, writes, remote_reads, remote_writes;
  /// For the calls that take none.
  std::uint64_t transmit_flags;
  std::uint64_t receive_flags;
  const bool has_directed_receives;

  OperationPool transmissions;
  OperationPool receptions;
  /// By the context of the peek that has claimed each.
  std::unordered_map<void*, ClaimedMessage> claims;
  Receiver receiver{*this};
  MultiReceives multi_receives{*this};
  Initiator initiator{*this};
  Backlog backlog{*this};
  /// Where headers are put together.
  std::vector<std::byte> scratch;

 private:
  int bind_queue(CompletionQueue& queue, std::uint64_t flags);
  int bind_counter(Counter& counter, std::uint64_t flags);
  int enable();
  void set_handlers();
  void on_disconnect(const EndpointInfo& ended);
  int explain_unresolved(fi_addr_t address);
  void stop_receiving();
  void part_from_peers();
  void flush_injects();

  Use<AddressVector> vector_;
  Name name_{};
  std::string listen_at_;
  bool is_enabled_ = false;
  bool is_closing_ = false;
  std::size_t unsent_injects_ = 0;
};

}  // namespace keel::ofi
