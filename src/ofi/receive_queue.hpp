// The receives that the worker cannot match, and those of their kind, tagged or not, behind them.
// They are matched here, by claiming. There are two causes:
// - A multi-receive buffer, since a message's place in it depends on the lengths of those before.
// - A source that is a service whose worker is not known yet.
#pragma once

#include <list>
#include <vector>

#include "ofi/messages.hpp"

namespace keel::ofi {

class ReceiveQueue {
 public:
  explicit ReceiveQueue(Endpoint& endpoint) : endpoint_(endpoint) {}

  /// Unless `is_resolved`, the source of `own_match` is yet to be found, from `receive.source`.
  [[gnu::noinline]] ssize_t post(const Receiving& receive, const Match& own_match,
                                 bool is_resolved);
  [[nodiscard]] bool empty() const noexcept { return open_.empty(); }
  /// Gives each message that waits to the oldest buffer that accepts it.
  [[gnu::noinline]] void match();
  /// Whether `match` must run though nothing has arrived, as after it has run out of memory.
  [[nodiscard]] bool is_behind() const noexcept { return is_behind_ && !empty(); }
  /// Returns whether there is such a buffer.
  bool cancel(void* context);
  /// The AV entry `address` is gone, before its worker was known.
  void abort_unresolved(fi_addr_t address);
  /// No buffer takes another message.
  void stop();
  void on_disconnect(const EndpointInfo& ended);
  /// The buffers that name `peer` are to name `connection` instead.
  void rename_source(Peer peer, Connection connection);

  /// A buffer with less room than this is given back.
  std::size_t minimum_bytes = 64;

 private:
  struct Buffer {
    [[nodiscard]] bool is_multi() const noexcept { return (flags & FI_MULTI_RECV) != 0; }
    [[nodiscard]] std::uint64_t kind() const noexcept {
      return (flags & (FI_TAGGED | FI_MSG)) | FI_RECV;
    }

    std::vector<MutableBytes> room;  // of a multi-receive, one piece
    Match match;
    fi_addr_t unresolved_source;  // or `FI_ADDR_UNSPEC`
    void* context;
    std::uint64_t flags;
    std::size_t minimum_bytes;
    CqReservation last_entry;
    bool is_used = false;
    bool is_open = true;
    std::size_t arriving = 0;    // messages that are placed, but not complete
    Status ending = Status::ok;  // why it was closed
    Status loss = Status::ok;    // what ended its source, which the worker may have forgotten
  };
  using Position = std::list<Buffer>::iterator;

  // These return whether the buffer is still open.

  bool fill(Position buffer);
  bool hand_to_worker(Position buffer);
  bool place(Position buffer, std::size_t length_bytes);
  void close(Position buffer, Status ending);
  void give_back_if_done(Position buffer);

  Endpoint& endpoint_;
  std::list<Buffer> open_;  // the oldest first
  std::list<Buffer> closed_;
  bool may_have_lost_source_ = false;
  bool is_behind_ = false;
};

}  // namespace keel::ofi
